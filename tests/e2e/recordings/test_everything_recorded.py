"""The checks of tests/gpu/test_everything.py, on recordings that a real GPU gave with CUPTI 13.5.

They were made with `--collect all`, and with `SWITCHES` or `--graphs graph --device-graphs`.
"""

from support.everything import CHECKS, DUMP, Events, check_whole_graphs


def replay(cuhost, root, name):
    assert cuhost.replay(root / "tests/data" / name, *DUMP)["run"]["complete"]
    return Events(cuhost.folder)


def test_every_kind_has_the_right_values(cuhost, root, subtests):
    events = replay(cuhost, root, "everything.cuhost")
    for check in CHECKS:
        with subtests.test(check.__name__):
            check(events)


def test_whole_graphs(cuhost, root):
    check_whole_graphs(replay(cuhost, root, "everything-whole-graphs.cuhost"))
