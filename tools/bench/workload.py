"""A benchmark workload: its queries, and its rows as Parquet files and as segments that Pinot builds.

A workload is a folder with generate.py and queries.sql. With one table, it also has Pinot's table.json and schema.json,
and generate.py writes part-*.parquet. With several, generate.py writes all three into a folder for each table.
Each part becomes one segment.

In queries.sql, a `-- name` line precedes each query, which stands on one line. Lines such as `-- pinot: SELECT …` after
it give an engine other SQL, and `-- pinot: none` lets it sit the query out. A name that ends in `*` is held out: it is
not run while tuning. After a first line of `-- dialect: pinot`, the queries are in Pinot's SQL, and DataFusion sits
them out.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

JUDGE = Path(__file__).resolve().parent.parent / "pinot" / "pinot-judge"
CACHE = Path(os.environ.get("PINOT_CACHE", Path.home() / ".cache" / "pinot"))
PINOT_DIALECT = "-- dialect: pinot"
ROW_GROUP = 122_880
CONFIGS = ("table.json", "schema.json")


@dataclass
class Query:
    name: str
    sql: str = ""
    overrides: dict[str, str] = field(default_factory=dict)

    def sql_for(self, engine: str) -> str | None:
        sql = self.overrides.get(engine, self.sql)
        return None if sql == "none" else sql


def read_queries(file: Path) -> list[Query]:
    queries: list[Query] = []
    for line in filter(None, file.read_text().splitlines()):
        if override := re.match(r"-- (pinot|duckdb): (.+)", line):
            queries[-1].overrides[override[1]] = override[2]
        elif line == PINOT_DIALECT:
            continue
        elif line.startswith("-- "):
            queries.append(Query(line[3:]))
        else:
            queries[-1].sql = line
    return queries


class Workload:
    def __init__(self, folder: Path, scale: int) -> None:
        self.folder = folder.resolve()
        self.scale = scale
        self.queries = read_queries(folder / "queries.sql")
        self.dialect = "pinot" if (folder / "queries.sql").read_text().startswith(PINOT_DIALECT) else "datafusion"
        self.home = CACHE / "workloads" / (self.folder.name if scale == 1 else f"{self.folder.name}-x{scale}")
        self.parquet = self.home / "parquet"
        self.indexed = self.home / "parquet-indexed"
        self.server = self.home / "server"

    def tables(self) -> list[str]:
        return sorted(table.name for table in self.parquet.iterdir())

    def judge(self, verb: str, table: str, *args: object) -> str:
        configs = [self.home / "configs" / table / name for name in CONFIGS]
        command = [JUDGE, verb, *configs, self.server / f"{table}_OFFLINE", *args]
        return subprocess.check_output([str(argument) for argument in command], text=True)

    def prepare(self) -> None:
        sources = [self.folder / name for name in ("generate.py", *CONFIGS)]
        recipe = b"".join(source.read_bytes() for source in sources if source.exists())
        ready = self.home / f"built-{hashlib.sha256(recipe).hexdigest()[:12]}"
        if ready.exists():
            return
        shutil.rmtree(self.home, ignore_errors=True)
        output = self.parquet
        if (self.folder / "schema.json").exists():
            output /= json.loads((self.folder / "schema.json").read_text())["schemaName"]
        output.mkdir(parents=True)
        for source in sources[1:]:
            if source.exists():
                shutil.copyfile(source, output / source.name)
        subprocess.run([sys.executable, sources[0], str(self.scale)], cwd=output, check=True)
        for table in self.tables():
            self.build(table)
        ready.touch()

    def build(self, table: str) -> None:
        configs = self.home / "configs" / table
        configs.mkdir(parents=True)
        (self.indexed / table).mkdir(parents=True)
        for name in CONFIGS:
            (self.parquet / table / name).rename(configs / name)
        index_config = json.loads((configs / "table.json").read_text())["tableIndexConfig"]
        indexed_columns = index_config.get("bloomFilterColumns", []) + index_config.get("invertedIndexColumns", [])
        parts = sorted((self.parquet / table).glob("part-*.parquet"))
        # A few parts at a time bound the JSON on disk and still share one JVM.
        for first in range(0, len(parts), 10):
            files = {self.home / f"{table}_{n}.jsonl": part for n, part in enumerate(parts[first : first + 10], first)}
            for rows, part in files.items():
                duckdb.sql(f"COPY (FROM '{part}') TO '{rows}' (FORMAT json)")
                write_indexed(part, self.indexed / table / part.name, indexed_columns)
                duckdb.sql(f"COPY (FROM '{self.indexed / table / part.name}') TO '{part}'")
            self.judge("build", table, *files)
            for rows in files:
                rows.unlink()
        self.judge("load", table)


def write_indexed(part: Path, target: Path, columns: list[str]) -> None:
    """Gives the Parquet peers page indexes, and a bloom filter wherever Pinot has one or an inverted index."""
    rows = pq.read_table(part)
    flat = [name for name in columns if rows[name].type.num_fields == 0]
    blooms = {name: {"ndv": min(ROW_GROUP, len(rows[name].unique())), "fpp": 0.01} for name in flat}
    pq.write_table(rows, target, row_group_size=ROW_GROUP, write_page_index=True, bloom_filter_options=blooms)
