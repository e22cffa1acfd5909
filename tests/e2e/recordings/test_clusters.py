"""Many ranks: real Open MPI on the stand-in, shared paths, merging, and Parquet read by DuckDB."""

import os
import re
import resource
import shlex
import shutil
import subprocess

import duckdb
import pytest

MPIRUN = ["mpirun", "-n", "4", "--oversubscribe", "--bind-to", "none"]
MPI_ENV = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
BY_RANK = ["--plugin", "kernel_stats", "--opt", "group=rank"]

# Every rank uses the same stream and correlation ids. Rank N launches N + 1 kernels.
RANK_SCRIPT = "range step { repeat $((OMPI_COMM_WORLD_RANK + 1)) { kernel _Z4tickv ns=800 } }; sync"
EXPECTED = {rank: (rank + 1, 800 * (rank + 1)) for rank in range(4)}

JOB = """
process rank={i} host=node{i} x3
  repeat 30 as step
    range "step, seq = {step}"
      kernel gemm 2{step}us
      range backward
        kernel "=a,\\"b\\"\\n'c'" 1{i}us
        kernel relu 1{i}us
    batch
  kernel untimed start=null
  batch
  range all_reduce
    field bytes=1{i}
  copy device_to_host 4MiB 1ms
process status=partial reason=killed
  kernel gemm 1ms
"""


def one_rank(standin):
    return ["sh", "-c", f'exec {shlex.quote(str(standin.app))} "{RANK_SCRIPT}"']


def totals(report, key="rank"):
    return {row[key]: (row["calls"], row["total_ns"]) for row in report.rows("kernel_stats", "kernels")}


@pytest.fixture
def sql(cuhost):
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    return lambda query: database.sql(query.replace("'job/", f"'{cuhost.folder}/job/")).fetchall()


def test_around_mpirun(cuhost, standin):
    command = ["--cupti", standin.cupti, "--", *MPIRUN, *one_rank(standin)]
    report = cuhost.trace(*BY_RANK, *command, env=standin.env | MPI_ENV)
    assert totals(report) == EXPECTED
    assert report["run"]["complete"]
    assert {process["host"] for process in report["run"]["processes"]} == {os.uname().nodename}


def test_under_mpirun_with_one_shared_path(cuhost, standin, sql):
    options = ["--record", "run.cuhost", "--output", "{host}-{rank}.txt", "--cupti", standin.cupti]
    command = [*MPIRUN, cuhost.path, *options, "--", *one_rank(standin)]
    subprocess.run(command, cwd=cuhost.folder, env=cuhost.env | standin.env | MPI_ENV, check=True, timeout=180)
    recordings = ["run.cuhost", "run.rank1.cuhost", "run.rank2.cuhost", "run.rank3.cuhost"]
    reports = [f"{os.uname().nodename}-{rank}.txt" for rank in range(4)]
    assert {path.name for path in cuhost.folder.iterdir()} == {*recordings, *reports}

    part = cuhost.replay(*recordings[:2])["run"]
    [missing] = part["blind_spots"]
    assert (missing["code"], missing["text"]) == ("missing_rank", "The files that were given lack ranks 2-3.")
    assert not part["complete"]

    merged = cuhost.replay(*recordings, *BY_RANK)
    assert (merged["run"]["foreign_files"], merged["run"]["notes"]) == ([], [])
    assert totals(merged) == EXPECTED
    assert merged["run"]["complete"] and len(merged["run"]["processes"]) == 4
    cuhost.run("export", *recordings, "--output", "job")
    exported = sql("SELECT rank, count(*), sum(duration) FROM 'job/kernel/*/*.parquet' GROUP BY rank")
    assert {rank: (calls, total) for rank, calls, total in exported} == EXPECTED
    assert sql("SELECT count(DISTINCT launch), count(DISTINCT stream) FROM 'job/kernel/*/*.parquet'") == [(10, 4)]


def test_a_slurm_task_records_under_its_rank(cuhost, standin):
    script = "repeat 5 { kernel _Z4tickv ns=800 }; sync"
    cuhost.run("--record", "rank-{rank}.cuhost", *standin.arguments(script), env=standin.env | {"SLURM_PROCID": "7"})
    assert totals(cuhost.replay("rank-7.cuhost", *BY_RANK)) == {7: (5, 5 * 800)}


def test_100_ranks_export_with_few_descriptors(cuhost, sql):
    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    (cuhost.folder / "ranks.scenario").write_text("process rank={i} x100\n  kernel a")
    cuhost.run("export", "ranks.scenario", "--output", "job", preexec_fn=limit_descriptors)
    assert sql("SELECT count(DISTINCT rank) FROM 'job/kernel/*/*.parquet'") == [(100,)]


def test_the_manuals_queries_agree_with_kernel_stats(cuhost, root, sql):
    (cuhost.folder / "job.scenario").write_text(JOB)
    listing = cuhost.run("export", "job.scenario", "--output", "job").stdout
    assert re.search(r"^ +274  job/kernel$", listing, re.MULTILINE)
    queries = re.findall(r"```sql\n(.*?)```", (root / "docs/guide/clusters.md").read_text(), re.DOTALL)
    by_name, backward, fields, incomplete = map(sql, queries)

    assert {name: (calls, ns) for name, calls, ns, _ in by_name} == totals(cuhost.replay("job.scenario"), "name")
    assert backward == [(rank, 60 * (10 + rank) * 1000) for rank in range(3)]
    assert fields == [(rank, "all_reduce", "bytes", 10 + rank) for rank in range(3)]
    assert incomplete == [(None, "host", 1003, "partial", "killed")]
    assert sql("SELECT DISTINCT scope FROM 'job/kernel/*/*.parquet' ORDER BY ALL") == [
        ([],),
        (["step"],),
        (["step", "backward"],),
    ]
    copies = sql("SELECT host, direction, bytes, recording FROM 'job/copy/*/*.parquet' WHERE rank = 2")
    assert copies == [("node2", "device_to_host", 4 << 20, "job.scenario")]
    innermost = """SELECT r.name, count(*) FROM 'job/kernel/*/*.parquet' k
                   JOIN 'job/range/*/*.parquet' r ON k.scope_range = r.id GROUP BY ALL ORDER BY ALL"""
    assert sql(innermost) == [("backward", 180), ("step", 90)]


def test_export_takes_a_view_and_never_adds_to_old_files(cuhost, sql):
    (cuhost.folder / "a.scenario").write_text("range step x3\n  kernel k{i}")
    cuhost.run("export", "a.scenario", "--output", "job", "--step", "step", "--skip", "1")
    assert "job is not empty" in cuhost.run("export", "a.scenario", "--output", "job", status=125).stderr
    assert sql("SELECT name FROM 'job/kernel/*/*.parquet'") == [("k1",), ("k2",)]


def test_a_copy_is_refused_and_a_file_of_an_earlier_job_is_named(cuhost, standin, root):
    for rank, size in [(7, 8), (0, 2), (1, 2)]:
        job = {"RANK": str(rank), "WORLD_SIZE": str(size)}
        cuhost.run("--record", "rank-{rank}.cuhost", *standin.arguments("kernel k; sync"), env=standin.env | job)
    files = ["rank-0.cuhost", "rank-1.cuhost", "rank-7.cuhost"]
    run = cuhost.replay(*files[:2])["run"]
    assert (run["foreign_files"], run["notes"]) == ([], [])

    run = cuhost.replay(*files)["run"]
    assert run["foreign_files"] == ["rank-7.cuhost"]
    assert run["notes"] == ["rank-7.cuhost is from a job of 8 ranks, and rank-0.cuhost from one of 2."]
    assert "warning: rank-7.cuhost seems to be from another job" in cuhost.run("replay", *files).stdout
    assert "from another job" in cuhost.run("export", *files, "--output", "job").stderr

    for original in [cuhost.folder / files[0], root / "tests/compat/0.1.0/saxpy.cuhost"]:
        shutil.copy(original, cuhost.folder / "backup")
        assert "backup is a copy of the run in" in cuhost.run("replay", original, "backup", status=125).stderr


def test_a_rank_that_failed_before_it_used_a_gpu_is_a_blind_spot(cuhost, standin):
    record = ["--record", "rank-{rank}.cuhost"]
    job = standin.env | {"WORLD_SIZE": "2"}
    cuhost.run(*record, *standin.arguments("kernel k; sync"), env=job | {"RANK": "0"})
    cuhost.run(*record, "--", "false", env=job | {"RANK": "1"}, status=1)
    cuhost.replay("rank-0.cuhost", "rank-1.cuhost", "--plugin", "event_dump", "--opt", "kind=blind_spot")
    (row,) = (cuhost.folder / "cuhost-output/events.txt").read_text().splitlines()
    for part in ("missing_rank", "unseen", "lacks rank 1, whose app failed"):
        assert part in row
