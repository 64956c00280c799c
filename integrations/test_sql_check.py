"""A quick share of `tools/sql_check`: generated queries on several tables give DuckDB's rows, by every route."""

import subprocess
import sys
from pathlib import Path

SQL_CHECK = Path(__file__).resolve().parents[1] / "tools/sql_check/main.py"


def test_generated_queries_give_duckdbs_rows(tmp_path):
    command = [sys.executable, SQL_CHECK, "--seed", "1", "--queries", "500", "--jobs", "2", "--folder", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for route in ["execute", "sql", "context", "no-rules", "python", "ballista", "export"]:
        (counts,) = [line.split() for line in done.stdout.splitlines() if line.startswith(f"{route} ")]
        assert int(counts[1]) > 0, f"no query was right by the route {route}"
