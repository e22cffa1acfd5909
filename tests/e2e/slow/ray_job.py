"""A Ray job whose actor runs kernels on the stand-in: `ray_job.py LIBRARY [ENVIRONMENT_FILE]`."""

import ctypes
import shlex
import subprocess
import sys
from pathlib import Path

import ray


@ray.remote
class Worker:
    def run(self, library):
        ctypes.CDLL(library).standin_run(b"repeat 20 { kernel in_worker }; sync")


if len(sys.argv) > 2:
    exports = [word for word in shlex.split(Path(sys.argv[2]).read_text()) if word != "export"]
    ray.init(address="auto", runtime_env={"env_vars": dict(word.split("=", 1) for word in exports)})
else:
    ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=100 << 20)
worker = Worker.remote()
ray.get(worker.run.remote(sys.argv[1]))
subprocess.run('"$cuhost" ctl stop --format json --output window.json', shell=True, check=True)
