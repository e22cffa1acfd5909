"""The Ray recipes of docs/guide/servers.md, on real Ray. `make test-ray` installs it and runs them."""

import json
import subprocess
import sys
import tempfile

import pytest

from support.live import calls

RECIPES = {
    "started by the job": '"$cuhost" -- "$python" "$job" "$library"',
    "already running": """
        "$python" -m ray.scripts.scripts start --head --num-cpus 1 --include-dashboard false --object-store-memory 100000000
        "$cuhost" listen > cuhost.env &
        until [ -s cuhost.env ]; do sleep 0.1; done
        "$python" "$job" "$library" cuhost.env
        kill $!; wait $!""",
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_ray_workers_are_traced(cuhost, standin, root, recipe):
    # With no cluster file, Ray asks the clouds' metadata services where it runs, even with usage statistics off.
    (cuhost.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    # Ray's sockets need a shorter path than pytest's folders have.
    with tempfile.TemporaryDirectory() as short:
        env = {
            "HOME": str(cuhost.folder),
            "TMPDIR": short,
            "PYTHONPATH": str(root / ".tools/ray"),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Makes Ray use the loopback address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "cuhost": str(cuhost.path),
            "python": sys.executable,
            "job": str(root / "tests/e2e/slow/ray_job.py"),
            "library": str(standin.library),
        }
        # Ray's servers get a network of their own, and end with its first process.
        isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        command = [*isolated, "sh", "-ec", f"ip link set lo up; {RECIPES[recipe]}"]
        subprocess.run(command, env=cuhost.env | standin.env | env, cwd=cuhost.folder, check=True, timeout=300)
    assert calls(json.loads((cuhost.folder / "window.json").read_text())) == {"in_worker": 20}
