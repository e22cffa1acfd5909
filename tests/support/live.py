"""Helpers for tests that watch or steer a run while it goes on."""

import collections
import contextlib
import json
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

PATIENCE = 120

# Under nohup or `&` these start out ignored, which every app would inherit. A handler ends at exec.
for ignorable in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(ignorable) == signal.SIG_IGN:
        signal.signal(ignorable, lambda *_: None)


class Live:
    """A cuhost in the background, in a process group of its own, with pipes to the app."""

    def __init__(self, cuhost, *args, env=None, name="live", wrapper=(), command=()):
        self.cuhost = cuhost
        self.output = cuhost.folder / f"{name}.json"
        self.process = subprocess.Popen(
            [*wrapper, cuhost.path, *command, "--format", "json", "--output", self.output, *map(str, args)],
            env=cuhost.env | (env or {}),
            cwd=cuhost.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.__exit__(None, None, None)

    def read(self):
        return self.process.stdout.readline().strip()

    def step(self):
        """Lets the app go on, and waits for its next line."""
        print(file=self.process.stdin, flush=True)
        return self.read()

    def ctl(self, action, **options):
        return self.cuhost.run("ctl", action, "--pid", self.pid, **options)

    def ask(self, action):
        return json.loads(self.cuhost.run("ctl", action, "--pid", self.pid, "--format", "json").stdout)

    def finish(self, status=0):
        assert self.process.wait(PATIENCE) == status
        return json.loads(self.output.read_text())


def calls(report):
    """Calls by kernel, from a report whose first plugin is `kernel_stats`."""
    return {row["name"]: row["calls"] for table in report["plugins"][0]["tables"][:1] for row in table["rows"]}


def statuses(report):
    return sorted(process["status"] for process in report["run"]["processes"])


def dump_options(*kinds):
    return ["--output-dir", ".", "--plugin", "event_dump", "--opt", "format=jsonl", "--opt", f"kind={','.join(kinds)}"]


def dumped(folder):
    """The rows that `dump_options` wrote, by kind."""
    rows = collections.defaultdict(list)
    for line in (folder / "events.jsonl").read_text().splitlines():
        row = json.loads(line)
        rows[row["kind"]].append(row)
    return rows


def eventually(check):
    deadline = time.monotonic() + PATIENCE
    while not (result := check()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


KERNELS_PER_ROUND = 50
FATAL = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1]
FLUSHING = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
CRASHES = [signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT]


def end_at_random(cuhost, arguments, env, seeds, workers):
    """Ends an app that prints its pid, and then a line after each round of kernels, and checks every count."""

    def run_once(seed):
        chance = random.Random(seed)
        target = chance.choice(["app", "cuhost", "group"])
        number = chance.choice(FATAL + CRASHES if target == "app" else FATAL)
        no_cores = ["prlimit", "--core=0"]
        with Live(cuhost, *arguments, env=env, name=f"seed{seed}", wrapper=no_cores) as live:
            pid = {"app": int(live.read().removeprefix("pid ")), "cuhost": live.pid, "group": -live.pid}[target]
            time.sleep(chance.uniform(0, 0.4))
            os.kill(pid, number)
            report = live.finish(128 + number)
            rounds = len(live.process.stdout.readlines())
        launched = sum(calls(report).values()) + report["run"]["anomalies"].get("launches_without_work", 0)
        story = f"seed {seed}: {number.name} to the {target} after {rounds} rounds: {report['run']}"
        assert rounds * KERNELS_PER_ROUND <= launched <= (rounds + 1) * KERNELS_PER_ROUND, story
        assert report["run"]["lost_events"] == 0 and "unjoined_work" not in report["run"]["anomalies"], story
        # A signal that lands inside CUPTI may keep the collector from its last flush.
        possible = [["partial"], ["complete"]] if number in FLUSHING else [["partial"]]
        assert not launched or statuses(report) in possible, story
        return rounds

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(run_once, seeds))
