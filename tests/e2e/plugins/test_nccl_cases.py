"""nccl_stats on the ways in which NCCL's releases launch and describe their work."""

import pytest

from support.cluster import MIB, MS, US, Job, findings_of

ID = '"NCCL communicator ID"'
SIZE = '"Message size [bytes]"'


class Stats:
    def __init__(self, report):
        self.rows = report.rows("nccl_stats", "collectives")
        self.by_name = {row["name"]: row for row in self.rows}
        self.ranks = {row["name"]: row for row in report.rows("nccl_stats", "ranks")}
        findings = findings_of(report)
        self.codes = [finding["code"] for finding in findings]
        self.named = [finding["evidence"]["rank"] for finding in findings if finding["code"] == "straggler"]
        self.findings = {finding["code"]: finding for finding in findings}

    def caused(self):
        return {name: row["caused_wait_ns"] for name, row in self.ranks.items() if row["caused_wait_ns"]}


@pytest.fixture
def stats(play):
    return lambda scenario, *flags: Stats(play(scenario, "--plugin", "nccl_stats", *flags))


@pytest.fixture
def case(root):
    return lambda name: (root / f"tests/data/clusters/{name}.scenario").read_text()


def on_own_hosts(scenario, skew_ms):
    """The same job with each rank on a machine of its own, whose clock is `skew_ms` ahead of the one before."""
    for rank in range(32):
        line = f"process rank={rank} host=n\n"
        scenario = scenario.replace(line, f"process rank={rank} host=n{rank} skew={rank * skew_ms}ms\n")
    return scenario


def without_ids(scenario):
    """The same job as NCCL describes it before 2.25."""
    lines = [line.split(ID)[0] + line.split(" ", 8)[-1] if ID in line else line for line in scenario.splitlines()]
    assert ID not in "".join(lines)
    return "\n".join(lines)


@pytest.mark.parametrize("skew_ms", [None, 730])
def test_all_to_all(stats, case, skew_ms):
    scenario = on_own_hosts(case("all_to_all"), skew_ms) if skew_ms else case("all_to_all")
    found = stats(scenario)
    [row] = found.rows
    assert (row["name"], row["calls"], row["wait_ns"], row["last"]) == ("SendRecv", 320, 240 * MS, "rank 2")
    assert row["bus_bytes_per_second"] == pytest.approx(3 * MIB / 0.002)
    assert (found.codes, found.named) == (["straggler"], ["rank 2"])
    assert found.findings["straggler"]["saving_ns"] == 8 * MS


def test_peers_only_pass_the_delay_on(stats, case):
    found = stats(case("tp8_dp4"))
    assert (found.codes, found.named) == (["straggler"], ["rank 11"])
    assert found.caused() == {"rank 11": 31 * 80 * MS}
    assert sum(row["passed_on_wait_ns"] for row in found.ranks.values()) == 21 * 80 * MS
    # The first step is start-up.
    assert found.findings["straggler"]["evidence"]["recoverable_ns"] == 9 * 8 * MS


def test_without_ids_groups_that_end_together_are_not_guessed_at(stats, case):
    found = stats(without_ids(case("tp8_dp4")))
    assert (found.named, found.caused()) == (["rank 11"], {"rank 11": 7 * 80 * MS})
    assert found.findings["unmatched"]["evidence"]["calls"] == 320


@pytest.mark.parametrize("old", [False, True])
def test_a_broadcasts_root_is_not_late_for_finishing_first(stats, case, old):
    found = stats(without_ids(case("bcast_mid_late")) if old else case("bcast_mid_late"))
    assert (found.by_name["Broadcast"]["last"], found.named, list(found.caused())) == ("rank 1", ["rank 1"], ["rank 1"])


def test_the_stated_root_is_spared_where_clocks_cannot_be_compared(stats, case):
    scenario = case("bcast_mid_late").replace("=4KiB", "=4KiB Root=0")
    scenario = scenario.replace("rank=0 host=n\n", "rank=0 host=ahead skew=20010us\n")
    assert stats(scenario).named == ["rank 1"]


def test_a_late_root_is_named(stats):
    job = Job(4)
    world = job.group(job.ranks)
    for _ in range(10):
        job.host(0, 20 * MS)
        job.collective(world, "Broadcast")
    assert stats(job.scenario()).named == ["rank 0"]


@pytest.mark.parametrize("hosts", [1, 2])
def test_two_groups_with_no_ids_are_kept_apart(stats, case, hosts):
    scenario = case("two_groups_old")
    for rank in (2, 3)[: 2 * (hosts - 1)]:
        scenario = scenario.replace(f"rank={rank} host=n\n", f"rank={rank} host=m skew=40ms\n")
    found = stats(scenario)
    [row] = found.rows
    assert (row["ranks"], row["wait_ns"], row["transfer_ns"], found.codes) == (2, 0, 200 * MS, [])


def test_a_late_rank_is_found_among_groups_with_no_ids(stats):
    job = Job(4, names_groups=False)
    quick, slow = job.group([0, 1]), job.group([2, 3])
    for _ in range(10):
        job.host(3, 6 * MS)
        job.collective(quick, ns=2 * MS)
        job.collective(slow, ns=3100 * US)
    found = stats(job.scenario())
    assert (found.codes, found.caused()) == (["straggler"], {"rank 3": 60 * MS})


def test_the_older_name_of_the_size(stats, case):
    found = stats(case("old_bytes"))
    totals = {name: (row["calls"], row["bytes"], row["transfer_ns"]) for name, row in found.by_name.items()}
    assert (totals, found.codes) == (dict.fromkeys(["Broadcast", "SendRecv"], (20, 20 * MIB, 40 * MS)), [])


def test_an_older_send_holds_a_group_of_its_own(stats):
    def rank(number, call, start_ms):
        return f"""process rank={number}
  range nccl{call} domain=NCCL
    field Bytes=1MiB "Peer rank"={1 - number}
    range ncclGroupStart domain=NCCL
    range ncclGroupEnd domain=NCCL
      kernel ncclDevKernel_SendRecv start={start_ms}ms {10 - start_ms}ms
"""

    [row] = stats(rank(0, "Send", 7) + rank(1, "Recv", 1)).rows
    assert (row["calls"], row["bytes"], row["wait_ns"], row["last"]) == (2, 2 * MIB, 6 * MS, "rank 0")


def test_one_thread_drives_four_gpus(stats, case):
    found = stats(case("one_process"))
    [row] = found.rows
    assert (row["calls"], row["transfer_ns"], row["wait_ns"], found.codes) == (40, 40 * MS, 0, [])
    assert (row["bytes_per_second"], row["bus_bytes_per_second"]) == pytest.approx((1e11, 1.5e11))

    late = case("one_process").replace("00000us 1000us stream=20 device=2", "00800us 200us stream=20 device=2")
    assert stats(late).named == ["pid 1000 on n, GPU 2"]


def test_a_group_launches_in_the_order_of_its_communicators_hashes(stats, case):
    # With kernels that are named alike, only the order tells.
    for scenario in (case("group_order"), case("group_order").replace("Kernel_AllGather", "Kernel_AllReduce")):
        rows = stats(scenario).by_name
        assert (rows["AllReduce"]["bytes_per_second"], rows["AllGather"]["bytes_per_second"]) == (1e11, 1e10)


def test_before_2_26_a_group_launches_in_the_apps_order(stats, case):
    lines = case("group_order").splitlines()
    for place in [place for place, line in enumerate(lines) if "Kernel_AllGather" in line]:
        lines[place : place + 2] = lines[place + 1], lines[place]
    assert stats("\n".join(lines)).by_name["AllReduce"]["bytes_per_second"] == 1e11


def test_nccls_own_thread_launches(stats, case):
    found = stats(case("nonblocking"))
    [row] = found.rows
    assert (row["calls"], row["wait_ns"], found.codes, found.named) == (20, 80 * MS, ["straggler"], ["rank 1"])


def test_nccls_own_thread_is_two_calls_behind(stats):
    found = stats(f"""
range ncclAllReduce domain=NCCL
  field {ID}=0xa {SIZE}=1GB
range ncclAllGather domain=NCCL
  field {ID}=0xb {SIZE}=1MB
thread 77
  kernel ncclDevKernel_Generic 10ms
  kernel ncclDevKernel_Generic 1ms
""")
    assert {name: row["gpu_ns"] for name, row in found.by_name.items()} == {"AllReduce": 10 * MS, "AllGather": MS}


def test_a_split_has_its_own_size(stats, case):
    found = stats(case("split"))
    assert ([row["ranks"] for row in found.rows], found.codes) == ([2, 2], [])


def test_copy_engines(stats, case):
    found = stats(case("copy_engine"))
    [row] = found.rows
    assert (row["calls"], row["gpu_ns"], row["transfer_ns"], found.codes) == (40, 122 * MS, 122 * MS, [])
    assert row["bus_bytes_per_second"] == pytest.approx(3e8 / 0.00305)


def test_copy_engines_wait_between_their_flag_and_their_data(stats):
    def rank(number, late_ms):
        return f"""process rank={number}
  repeat 10
    range ncclAllGather domain=NCCL 20ms
      field {ID}=0xa {SIZE}=100MB
      copy host_to_device 4B start=+{1 + late_ms}ms 2us
      copy peer_to_peer 100MB start=+9ms 1ms
"""

    found = stats(rank(0, 0) + rank(1, 7))
    assert (found.named, found.rows[0]["wait_ns"]) == (["rank 1"], 70 * MS)


@pytest.mark.parametrize(("flags", "steps"), [([], 10), (["--step", "step", "--skip", "2"], 8)])
def test_collectives_in_a_graph(stats, case, flags, steps):
    found = stats(case("graph_nccl"), *flags)
    [row] = found.rows
    assert (row["communicator"], row["calls"], row["bytes"]) == ("0xa", 2 * steps, 2 * steps * MIB)
    assert [rank["runs"] for rank in found.ranks.values()] == [steps, steps]


def test_a_group_in_a_graph_in_a_later_window(stats):
    found = stats(
        f"""
repeat 2
  window
  graph x3
    range ncclGroupStart domain=NCCL
    range ncclAllGather domain=NCCL
      field {ID}=0xa {SIZE}=1MiB
    range ncclAllGather domain=NCCL
      field {ID}=0xa {SIZE}=2MiB
    range ncclGroupEnd domain=NCCL
      kernel ncclDevKernel_Generic 1ms
  sync
  window
""",
        "--window",
        "2",
    )
    [row] = found.rows
    assert (row["name"], row["calls"], row["bytes"], row["gpu_ns"], found.codes) == (
        "AllGather",
        6,
        9 * MIB,
        3 * MS,
        [],
    )


@pytest.mark.parametrize(
    "kernel",
    [
        "void vllm::cross_device_reduce_1stage<half, 4>(int)",
        "void (anonymous namespace)::one_shot_all_reduce_kernel<4>()",
    ],
)
def test_a_custom_all_reduce_is_communication(stats, kernel):
    def rank(number):
        gemm_us = 900 if number == 3 else 500
        step = f'    kernel gemm {gemm_us}us\n    kernel "{kernel}" {920 - gemm_us}us\n'
        return f"process rank={number}\n  repeat 20\n{step}"

    found = stats("".join(map(rank, range(4))))
    [row] = found.rows
    assert (row["name"], row["communicator"], row["ranks"], row["bytes"]) == ("AllReduce", "custom", 4, None)
    assert (row["wait_ns"], found.codes, found.named) == (3 * 20 * 400 * US, ["straggler"], ["rank 3"])


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("AllReduce", 2 * 3 / 4),
        ("AllGather", 3),
        ("ReduceScatter", 3),
        ("AlltoAll", 3),
        ("Broadcast", 1),
        ("Reduce", 1),
    ],
)
def test_bus_bandwidth_is_that_of_nccl_tests(stats, name, factor):
    """nccl-tests counts the whole array of an all-gather, and NCCL's payload one rank's share."""
    job = Job(4)
    job.collective(job.group(job.ranks), name, ns=MS, size=10**8)
    assert stats(job.scenario()).by_name[name]["bus_bytes_per_second"] == pytest.approx(1e11 * factor)


def test_compute_hides_a_collective_that_lasts_for_seconds(stats):
    """The collective's record comes when it ends, long after those of the kernels beside it."""
    found = stats("""
process rank=0
  repeat 30
    kernel gemm start=+0ms 50ms
    wait 100ms
    batch
  kernel ncclDevKernel_AllReduce start=0ms 4s stream=20
""")
    assert (found.ranks["rank 0"]["exposed_ns"], found.ranks["rank 0"]["hidden_share"]) == (2500 * MS, 0.375)


def test_a_program_with_no_communication_is_only_noted(stats):
    found = stats("kernel gemm 1ms x10\ncopy device_to_device 1MiB\n")
    assert (found.rows, found.ranks, found.codes) == ([], {}, ["no_collectives"])
