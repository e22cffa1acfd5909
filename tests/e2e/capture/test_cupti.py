"""Finding libcupti, `cuhost doctor` and `cuhost metrics`."""

import json
import os
import shutil

import pytest

SM = "sm__cycles_active.avg.pct_of_peak_sustained_elapsed"
WHEELS = {"12": "nvidia/cuda_cupti/lib", "13": "nvidia/cu13/lib"}


def place(standin, release, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return shutil.copy(standin.cupti_of(release), folder)


def install(standin, release, prefix):
    """Puts a stand-in libcupti where pip would put the real one."""
    return place(standin, release, prefix / "lib/python3.12/site-packages" / WHEELS[release[:2]])


@pytest.fixture
def bare(cuhost, standin):
    """An environment with a driver, in which no variable leads to a libcupti."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "PYTHONPATH", "CUHOST_CUPTI"):
        cuhost.env.pop(name, None)
    return {"LD_LIBRARY_PATH": str(standin.driver.parent), "HOME": str(cuhost.folder), "PATH": "/usr/bin:/bin"}


def process(cuhost, standin, env, *options, app=None, script="kernel a; sync"):
    """The last `process` row of a run."""
    dump = ["--plugin", "event_dump", "--opt", "format=jsonl", "--opt", "kind=process", "--output-dir", "dump"]
    cuhost.run(*dump, *options, "--", app or standin.app, script, env=env)
    return json.loads((cuhost.folder / "dump/events.jsonl").read_text().splitlines()[-1])


def test_the_apps_environment_comes_before_the_toolkit(cuhost, standin, bare, tmp_path):
    install(standin, "12.9", tmp_path / "venv [a]")
    place(standin, "13.0", tmp_path / "toolkit/extras/CUPTI/lib64")
    env = bare | {"CUDA_HOME": str(tmp_path / "toolkit")}
    assert process(cuhost, standin, env)["cupti_version"] == 130001

    # As with a virtual environment that isn't activated: only the link that was run leads to it.
    link = tmp_path / "venv [a]/bin/python"
    link.parent.mkdir()
    link.symlink_to(standin.app)
    assert process(cuhost, standin, env, app=link)["cupti_version"] == 28


def test_a_loaded_copy_comes_first(cuhost, standin, bare, tmp_path):
    install(standin, "13.5", tmp_path)
    script = f"dlopen {standin.cupti_of('12.9')}; kernel a; sync"
    assert process(cuhost, standin, bare | {"VIRTUAL_ENV": str(tmp_path)}, script=script)["cupti_version"] == 28


def test_cuhosts_own_wheel_is_the_fallback(cuhost, standin, bare, tmp_path):
    install(standin, "13.5", tmp_path / "tool")
    (tmp_path / "tool/bin").mkdir()
    cuhost.path = shutil.copy(cuhost.path, tmp_path / "tool/bin")
    assert process(cuhost, standin, bare)["cupti_version"] == 130501
    os.unlink(cuhost.path)


def test_one_too_new_for_the_driver_is_passed_over(cuhost, standin, bare, tmp_path):
    too_new = install(standin, "13.0", tmp_path)
    env = bare | {"CONDA_PREFIX": str(tmp_path), "STANDIN_DRIVER_VERSION": "12080"}
    refused = process(cuhost, standin, env, "--cupti", too_new)
    assert refused["status"] == "not_collected"
    for part in (str(too_new), "too new", "CUDA 12.8", "pip install nvidia-cuda-cupti-cu12"):
        assert part in refused["reason"]

    install(standin, "12.9", tmp_path)
    assert process(cuhost, standin, env)["cupti_version"] == 28


def test_a_damaged_one_and_one_too_old_for_the_gpu_are_passed_over(cuhost, standin, bare, tmp_path):
    (tmp_path / "libcupti.so.13").write_text("cut short")
    folders = [standin.driver.parent, tmp_path, standin.cupti_of("12.9").parent, standin.cupti_of("13.5").parent]
    env = bare | {"LD_LIBRARY_PATH": ":".join(map(str, folders)), "STANDIN_CAPABILITY": "130"}
    found = process(cuhost, standin, env)
    assert (found["status"], found["cupti_version"]) == ("complete", 130501)


def test_a_newer_version_is_decoded_and_named(cuhost, standin):
    env = {"STANDIN_CUPTI_VERSION": "130900"}
    report = type(standin)("13.5").trace(cuhost, "kernel a ns=700; sync", env=env)
    assert report.by_name("kernel_stats", "kernels", "total_ns") == {"a": 700}
    assert any("CUPTI 13.9" in note for note in report["run"]["notes"])


def doctor(cuhost, *options, **keywords):
    checks = json.loads(cuhost.run("doctor", "--format", "json", *options, **keywords).stdout)["checks"]
    return lambda subject: [check for check in checks if check["subject"] == subject]


def test_doctor_judges_each_library(cuhost, standin, bare, tmp_path):
    too_new, fitting = (install(standin, release, tmp_path) for release in ("13.0", "12.9"))
    env = bare | {"VIRTUAL_ENV": str(tmp_path), "STANDIN_DRIVER_VERSION": "12090", "STANDIN_GPUS": "2"}
    checks = doctor(cuhost, env=env)
    first, second, *_ = checks("libcupti")
    assert (first["status"], second["status"]) == ("warning", "ok")
    assert str(too_new) in first["detail"] and "too new" in first["detail"]
    assert str(fitting) in second["detail"] and "CUPTI 12.9 fits" in second["detail"]
    assert checks("driver")[0]["detail"] == "supports CUDA 12.9"
    assert len(checks("GPU")) == 2 and len(checks("counters")) == len(checks("Python")) == 1


def test_doctor_gives_the_fix_where_tracing_cannot_work(cuhost, standin, bare):
    verdict = doctor(cuhost, "--cupti", "absent.so", env=bare, status=3)("libcupti")[-1]
    assert verdict["status"] == "problem" and "pip install" in verdict["fix"]
    text = cuhost.run("doctor", env=standin.env | {"STANDIN_DRIVER_VERSION": "11080"}, status=3).stdout
    assert "supports only CUDA 11.8" in text and "fix: install NVIDIA's driver" in text


@pytest.fixture
def metrics(cuhost, root):
    """Runs `cuhost metrics` on NVIDIA's own library, which knows its chips without a GPU."""
    options = ["--cupti", root / ".tools/cupti/13.0.85/lib"]
    return lambda *args, **keywords: cuhost.run("metrics", *options, *args, **keywords)


def test_metrics_are_listed_and_described(metrics):
    assert "GH100" in metrics("--chips").stdout.split()
    listed = json.loads(metrics("--chip", "gh100", "--format", "json").stdout)["metrics"]
    assert len(listed) > 1000
    assert next(one for one in listed if one["name"] == "dram__throughput")["type"] == "throughput"
    described = metrics("--chip", "GH100", "sm__cycles_active").stdout
    assert "at least one warp in flight" in described and SM in described


def test_metrics_counts_passes(metrics):
    assert "one pass" in metrics("--chip", "GH100", SM, "dram__bytes_read.sum").stdout
    too_many = metrics("--chip", "GH100", "sm__throughput.avg.pct_of_peak_sustained_elapsed", status=3)
    assert "need 19 passes" in too_many.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--chip", "GH900"], "no chip named GH900"),
        (["--chip", "GH100", "sm__nothing"], "no metric named sm__nothing"),
        (["--chip", "GH100", "sm__cycles_active.nothing"], "no metric named sm__cycles_active.nothing"),
        (["--chip", "GH100", "zz*"], "no metric of GH100 matches zz*"),
    ],
)
def test_metrics_names_what_is_unknown(metrics, arguments, message):
    assert message in metrics(*arguments, status=125).stderr
