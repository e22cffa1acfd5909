"""`--metrics-listen`, scraped by a real Prometheus server on loopback."""

import contextlib
import json
import re
import shutil
import socket
import subprocess
import time
import urllib.parse
import urllib.request

KERNELS = "cuhost_kernel_stats_kernels"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def running(command, log, **options):
    with open(log, "w") as output, subprocess.Popen(command, stderr=output, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(read, explain):
    deadline = time.monotonic() + 120
    while not (value := read()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.1)
    return value


def logged(pattern, log):
    return eventually(lambda: re.search(pattern, log.read_text()), log.read_text)[1]


def test_prometheus_gets_exact_totals_in_bounded_series(cuhost, standin, root, tmp_path):
    script = (
        r'range "a \x22quoted\x22\x0aname" { repeat 3 { kernel _Z4tickv ns=2000000 } }; sync; '
        "repeat 500 { kernel generated_%i }; sync; readline"
    )
    plugins = ["--plugin", "kernel_stats", "--plugin", "nvtx_stats"]
    app = [cuhost.path, *plugins, "--metrics-listen", "127.0.0.1:0", *standin.arguments(script)]
    config, cuhost_log, server_log = (tmp_path / name for name in ["prometheus.yml", "cuhost.log", "server.log"])
    server = [
        shutil.which("prometheus", path=root / ".tools/prometheus/usr/bin") or "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        "--web.listen-address=127.0.0.1:0",
    ]
    with running(app, cuhost_log, env=cuhost.env | standin.env, stdin=subprocess.PIPE) as traced:
        target = logged(r"http://(127\.0\.0\.1:\d+)/metrics", cuhost_log)
        job = {"job_name": "cuhost", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
        config.write_text(json.dumps({"scrape_configs": [job]}))
        with running(server, server_log):
            # These two lines come in either order.
            address = logged(r'address="?(127\.0\.0\.1:[1-9]\d*)', server_log)
            logged("(ready to receive)", server_log)

            def ask(request):
                with DIRECT.open(f"http://{address}/api/v1/{request}") as response:
                    return json.load(response)["data"]

            def query(expression):
                results = ask(f"query?query={urllib.parse.quote(expression)}")["result"]
                return {result["metric"].get("name"): float(result["value"][1]) for result in results}

            eventually(lambda: query(f"sum({KERNELS}_calls_total) == 503"), lambda: ask("targets"))
            assert query(f'{KERNELS}_seconds_total{{name="tick()"}}') == {"tick()": 0.006}
            assert query(f'{KERNELS}_mean_seconds{{name="tick()"}}') == {"tick()": 0.002}
            assert query("cuhost_nvtx_stats_ranges_calls_total") == {r'a "quoted"\nname': 1}
            calls = query(f"{KERNELS}_calls_total")
            assert (len(calls), calls["(other)"]) == (201, 301)
            assert query('cuhost_folded_rows{plugin="kernel_stats"}') == {None: 301}
            assert query("cuhost_complete") == {None: 1}
        traced.communicate(b"\n", timeout=120)
        assert traced.returncode == 0


def test_each_gpus_series_says_which_gpu_it_is(cuhost, standin, tmp_path):
    script = "device 0; malloc first 4096; device 1; malloc second 4096; sync; readline"
    options = ["--plugin", "memory_stats", "--metrics-listen", "127.0.0.1:0"]
    log, env = tmp_path / "cuhost.log", cuhost.env | standin.env | {"STANDIN_GPUS": "2"}
    with running([cuhost.path, *options, *standin.arguments(script)], log, env=env, stdin=subprocess.PIPE) as traced:
        url = logged(r"(http://127\.0\.0\.1:\d+/metrics)", log)

        def both_gpus():
            with DIRECT.open(url) as response:
                gpus = re.findall(r'cuhost_gpu_info\{device="(\d)",host="(.*?)",uuid="(.*?)"', response.read().decode())
            return len(gpus) == 2 and gpus

        devices, hosts, uuids = zip(*sorted(eventually(both_gpus, log.read_text)), strict=True)
        assert (devices, set(hosts), len(set(uuids))) == (("0", "1"), {socket.gethostname()}, 2)
        traced.communicate(b"\n", timeout=120)


def test_a_taken_port_stops_cuhost_before_the_app(cuhost):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = cuhost.run("--metrics-listen", address, "--", "touch", "started", status=125)
    assert address in done.stderr and not (cuhost.folder / "started").exists()


def test_slow_and_many_clients_hold_up_neither_a_scrape_nor_the_run(cuhost, standin, tmp_path):
    script = 'repeat 300 { kernel generated_%i }; sync; readline; fork { exec "kernel late; sync" }; wait'
    report, log = tmp_path / "report.json", tmp_path / "cuhost.log"
    options = ["--metrics-listen", "127.0.0.1:0", "--format", "json", "--output", report]
    # There are more clients than cuhost may have descriptors.
    app = ["prlimit", "--nofile=200", cuhost.path, *options, *standin.arguments(script)]
    requests = [b"", b"GET /met", b"GET /metrics HTTP/1.1\r\n\r\n", b"\xff" * 100, b"GET /" + b"a" * 20000]
    with (
        running(app, log, env=cuhost.env | standin.env, stdin=subprocess.PIPE) as traced,
        contextlib.ExitStack() as clients,
    ):
        port = int(logged(r"http://127\.0\.0\.1:(\d+)/metrics", log))
        for request in requests * 120:
            client = clients.enter_context(socket.create_connection(("127.0.0.1", port)))
            with contextlib.suppress(ConnectionError):
                client.sendall(request)

        def scrape():
            with DIRECT.open(f"http://127.0.0.1:{port}/metrics", timeout=20) as response:
                return response.read().decode()

        eventually(lambda: 'cuhost_events_total{kind="kernel"} 300' in scrape(), scrape)
        traced.communicate(b"\n", timeout=20)
    run = json.loads(report.read_text())["run"]
    assert (traced.returncode, run["complete"], run["events"]["kernel"]) == (0, True, 301)
