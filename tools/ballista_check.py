"""Checks two executors of one core each against one machine, on the benchmark tables in many segments, and times them.

    PROFILE=release tools/with-s3 tools/with-python python3 tools/ballista_check.py

It needs the packages in .ci/requirements.txt, and the tables that `bench/compare` builds for lineitem and tpch.
"""

import os
import re
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from ballista_cluster import LOCAL, Arguments, Cluster, run, running, s3_settings

sys.path.append(str(Path(__file__).resolve().parent / "bench"))
from workload import Workload

SEGMENT_ROWS = 50_000
CORES = ["--cluster-cores", "2"]


def recut(work: Workload, server: Path, bucket: Path) -> None:
    """Writes the workload's tables in small segments, as folders and as archives."""
    for table in work.tables():
        configs = [f"--config={file}" for file in (work.home / "configs" / table).iterdir()]
        files = sorted((work.parquet / table).glob("part-*.parquet"))
        run([LOCAL, "import", *files, "--table", table, "--output", server, *configs, f"--segment-rows={SEGMENT_ROWS}"])
        (bucket / table).mkdir(parents=True)
        for segment in (server / f"{table}_OFFLINE").glob(f"{table}_*"):
            with tarfile.open(bucket / table / f"{segment.name}.tar.gz", "w:gz", compresslevel=1) as archive:
                archive.add(segment, segment.name)


def milliseconds(command: Arguments, sql: str) -> float:
    """The median of three warm runs."""
    log = subprocess.run([*command, f"{sql};" * 4, "--timing", "--format", "csv"], capture_output=True, check=True)
    return statistics.median(map(float, re.findall(rb"Time: ([\d.]+)", log.stderr)[1:]))


def check_workload(cluster: Cluster, name: str) -> list[str]:
    work, server = Workload(Path(__file__).parent / "bench" / name, 1), cluster.folder / name
    recut(work, server, Path(os.environ["TEST_S3_ROOT"], name))
    statements = [query.sql for query in work.queries]
    wrong = [sql for place in (server, f"s3://{name}") for sql in cluster.differences([place], statements, *CORES)]
    commands: list[Arguments] = [[LOCAL, "query", server], cluster.command("query", server, *CORES)]
    local, remote = (statistics.geometric_mean(milliseconds(each, sql) for sql in statements) for each in commands)
    print(f"{name}: {len(wrong)} answers differ; {local:.1f} ms on one machine, and {remote:.1f} ms on the cluster")
    return wrong


def check_shares(cluster: Cluster) -> list[str]:
    server = cluster.folder / "lineitem"
    segments, faults = len(list(server.glob("*/*/v3"))), []
    for flags in [CORES, []] * 3:
        metrics = cluster.metrics([server, *flags], "SELECT l_shipmode, MAX(l_comment) FROM lineitem GROUP BY 1")
        shares = [int(count) for name, count in metrics.items() if name.startswith("segments_on_")]
        print(f"of {segments} segments, the executors scanned {shares} with {flags}")
        if sum(shares) != segments or not all(0.4 <= share / segments <= 0.6 for share in shares):
            faults.append(f"the shares are {shares}")
    return faults


def time_tasks(cluster: Cluster) -> None:
    (original,) = (Path(__file__).resolve().parents[1] / "testdata/dimBaseballTeams_OFFLINE").iterdir()
    for segments in [1, 1_000, 10_000]:
        (table := cluster.folder / f"teams-{segments}/teams_OFFLINE").mkdir(parents=True)
        for number in range(segments):
            (table / f"teams_{number}").symlink_to(original)
        for tasks in [4, 1_000] if segments == 1_000 else [4]:
            command = cluster.command("query", table.parent, "--as-stored", f"--cluster-cores={tasks // 2}")
            elapsed = milliseconds(command, "SELECT MAX(teamID || '') FROM teams")
            print(f"{segments} segments in {min(tasks, segments)} tasks: {elapsed:.1f} ms")


def time_export(folder: Path) -> None:
    """The executors are new, so they fetch and unpack every archive."""
    root = Path(os.environ["TEST_S3_ROOT"])
    folder.mkdir()
    (root / "out").mkdir()
    with running(folder, "--cores", "1") as cluster:
        start = time.perf_counter()
        run(cluster.command("export", "s3://lineitem", "lineitem", "s3://out/lineitem", "--file-size=32M", *CORES))
        seconds = time.perf_counter() - start
    archives, unpacked, written = (
        sum(file.stat().st_size for file in place.rglob("*") if file.is_file()) / 1e6
        for place in (root / "lineitem", folder.parent / "lineitem", root / "out")
    )
    print(f"export: {archives:.0f} MB of archives ({unpacked:.0f} unpacked) to {written:.0f} MB in {seconds:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(s3_settings(), DATAFUSION_PINOT_CACHE_DIR=f"{scratch}/cache")
        with running(Path(scratch), "--cores", "1") as servers:
            failures = check_workload(servers, "lineitem") + check_workload(servers, "tpch") + check_shares(servers)
            time_tasks(servers)
        time_export(Path(scratch, "export"))
    sys.exit("\n".join(failures) or None)
