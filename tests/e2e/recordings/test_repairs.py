"""Recordings of release 0.1.0 get the joins that it lacked, or say what they can't tell. Newer ones have them."""

import pytest

from support import ROOT
from support.dumps import dump_options, read_dump

WHILE_NODE = ROOT / "tests/data/stats/while_node.cuhost"


@pytest.fixture
def joins(root):
    return root / "tests/data/joins"


def kernels_and_blind_spots(cuhost, path):
    report = cuhost.replay(path, "--plugin", "nvtx_stats", *dump_options(cuhost.folder, "blind_spot"))
    spots = {(row["code"], row["effect"]) for row in read_dump(cuhost.folder)["blind_spot"]}
    return report.by_name("nvtx_stats", "ranges", "kernels"), spots


def test_bodies_are_in_their_steps(cuhost, joins):
    report = cuhost.replay(WHILE_NODE, "--step", "solve", "--skip", "5")
    assert report.by_name("kernel_stats", "kernels", "calls")["body()"] == 750
    assert report["run"]["anomalies"] == {}


def test_a_budget_sees_the_bodies(cuhost, joins):
    budget = ["--plugin", "budget", "--opt", f"file={joins / 'while_budget.toml'}"]
    done = cuhost.run("replay", WHILE_NODE, *budget, status=None)
    assert done.returncode != 0 and "102" in done.stdout


def test_a_loader_is_not_in_the_main_threads_module(cuhost, joins):
    kernels, spots = kernels_and_blind_spots(cuhost, joins / "threads.cuhost")
    assert (kernels["Head"], kernels["prefetch"], spots) == (10, 200, set())


def test_interleaved_tasks_are_marked(cuhost, joins):
    assert kernels_and_blind_spots(cuhost, joins / "aio.cuhost")[1] == {("interleaved_ranges", "ambiguous")}


def test_a_module_as_the_step_keeps_its_backward_work(cuhost, joins):
    report = cuhost.replay(joins / "backward.cuhost", "--step", "Net", "--skip", "4", "--plugin", "nvtx_stats")
    kernels = report.by_name("nvtx_stats", "ranges", "kernels")
    assert [kernels[name] for name in ("Net", "Cheap: a", "Costly: b")] == [6 * 12, 6 * 2, 6 * 10]


HOOK = 'range "gc: generation 0"\n'
UNSURE = {("inherited_modules", "ambiguous")}


@pytest.mark.parametrize(
    ("first", "ranges", "last", "kernels", "spots"),
    [
        (HOOK, ["Linear: layers.0"], "", 0, set()),
        (HOOK, ["optimizer.step"], "", 0, set()),
        (HOOK, ["Net"], "", 0, UNSURE),
        (HOOK, ["Net", "autograd.backward"], "", 1, set()),
        (HOOK, ["step"], "", 1, set()),
        ("", ["Backward"], "", 1, set()),
        ("", ["Net"], f"repeat 3000\n    kernel filler 1us\n{HOOK}", 1, UNSURE),
    ],
)
def test_only_the_hooks_ranges_are_taken_from_other_threads(cuhost, first, ranges, last, kernels, spots):
    lines = [*(f'range "{name}"' for name in ranges), "thread 2", "kernel load 5us"]
    nested = "".join(f"{'    ' * depth}{line}\n" for depth, line in enumerate(lines))
    (cuhost.folder / "threads.scenario").write_text(first + nested + last)
    found, found_spots = kernels_and_blind_spots(cuhost, "threads.scenario")
    assert (found[ranges[0]], found_spots) == (kernels, spots)
