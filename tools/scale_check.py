"""Measures the CLI from a new process on a table of 10,000 segments, and on an upsert table of 10 million rows.

Usage: python3 scale_check.py BINARY. The first run has Pinot build the upsert table, which needs a JDK and Maven.
"""

import json
import os
import random
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOOLS = Path(__file__).resolve().parent
DATA = Path(os.environ.get("PINOT_CACHE", Path.home() / ".cache/pinot")) / "scale"
SEGMENTS, DESCRIPTORS = 10_000, 256
UPSERT_SEGMENTS, UPSERT_SEGMENT_ROWS, KEYS = 20, 500_000, 8_000_000


def measure(label: str, arguments: list[str | Path], expected: list[int]) -> None:
    """Prints the median time and the peak memory, mapped files included, of five runs."""
    seconds, megabytes = [], 0
    for _ in range(5):
        start = time.perf_counter()
        process = subprocess.Popen([sys.argv[1], "query", *arguments, "--format", "csv"], stdout=subprocess.PIPE)
        assert process.stdout
        answer = [int(line) for line in process.stdout if line.strip().isdigit()]
        megabytes = max(megabytes, os.wait4(process.pid, 0)[2].ru_maxrss // 1024)
        seconds.append(time.perf_counter() - start)
        if answer != expected:
            sys.exit(f"{label}: expected {expected}, and got {answer}")
    print(f"{label}: {statistics.median(seconds):.3f} s, {megabytes} MB")


def many_segments(table: Path) -> None:
    (original,) = (TOOLS.parent / "testdata/dimBaseballTeams_OFFLINE").iterdir()
    metadata = (original / "v3/metadata.properties").read_text()
    for number in range(SEGMENTS):
        copy = shutil.copytree(original, table / f"teams_{number}")
        renamed = re.sub(r"(?m)^segment\.name = .*", f"segment.name = {copy.name}", metadata)
        (copy / "v3/metadata.properties").write_text(renamed)
    count = "SELECT COUNT(*) FROM dimBaseballTeams WHERE "
    measure("10,000 segments, full scan", [table, count + "teamID || teamName <> ''"], [SEGMENTS * 51])
    measure("10,000 segments, all pruned", [table, count + "teamID = 'none'"], [0])


def build_upserts(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    schema = {
        "schemaName": "accounts",
        "dimensionFieldSpecs": [{"name": "account", "dataType": "STRING"}, {"name": "tier", "dataType": "INT"}],
        "dateTimeFieldSpecs": [
            {"name": "ts", "dataType": "LONG", "format": "1:MILLISECONDS:EPOCH", "granularity": "1:MILLISECONDS"}
        ],
        "primaryKeyColumns": ["account"],
    }
    table = {"tableName": "accounts", "tableType": "OFFLINE", "segmentsConfig": {"timeColumnName": "ts"}}
    empty: dict[str, object] = {"tenants": {}, "metadata": {}, "tableIndexConfig": {}}
    configs = {
        "schema": schema,
        "build": table | empty,
        "table": table | empty | {"tableType": "REALTIME", "upsertConfig": {"mode": "FULL"}},
    }
    for name, config in configs.items():
        (folder / f"{name}.json").write_text(json.dumps(config))
    rng, tiers = random.Random(1), bytearray(KEYS)
    with tempfile.TemporaryDirectory() as scratch:
        parts = [Path(scratch, f"part-{part:02}.jsonl") for part in range(UPSERT_SEGMENTS)]
        for number, part in enumerate(parts):
            with part.open("w") as rows:
                for row in range(number * UPSERT_SEGMENT_ROWS, (number + 1) * UPSERT_SEGMENT_ROWS):
                    key = rng.randrange(KEYS)
                    tiers[key] = 1 + row % 7
                    rows.write(f'{{"account":"account-{key:08}","tier":{tiers[key]},"ts":{1704067200000 + row}}}\n')
        files = [folder / name for name in ("build.json", "schema.json", "server/accounts_REALTIME")]
        subprocess.run([TOOLS / "pinot/pinot-judge", "build", *files, *parts], check=True)
    (folder / "sum-of-tiers").write_text(str(sum(tiers)))


def upserts(folder: Path) -> None:
    if not (folder / "sum-of-tiers").exists():
        shutil.rmtree(folder, ignore_errors=True)
        build_upserts(folder)
    configs: list[str | Path] = ["--config", folder / "schema.json", "--config", folder / "table.json"]
    sql, total = "SELECT SUM(tier) FROM accounts;", int((folder / "sum-of-tiers").read_text())
    measure("10 million upsert rows, one query", [folder / "server", sql, *configs], [total])
    measure("10 million upsert rows, 101 queries", [folder / "server", sql * 101, *configs], [total] * 101)


if __name__ == "__main__":
    upserts(DATA / "upserts")
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
    with tempfile.TemporaryDirectory() as temporary:
        many_segments(Path(temporary, "dimBaseballTeams_OFFLINE"))
