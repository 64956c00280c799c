"""Uploads segments to the cluster that `live-check` started, and reads them back by each kind of discovery."""

import json
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

CONTROLLER, ROWS = "http://localhost:9000", 500
BINARY, CLUSTER_DIR = sys.argv[1:]
BROKERS = ["http://localhost:1,localhost:8099", f"pinot+{CONTROLLER}", "zk://localhost:2181/PinotCluster"]
FOLDER = Path(CLUSTER_DIR) / "upload"


def post(path: str, body: object) -> None:
    request = urllib.request.Request(CONTROLLER + path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    urllib.request.urlopen(request, timeout=60).close()


def cli(*arguments: str) -> str:
    return subprocess.run([BINARY, *arguments], cwd=FOLDER, check=True, stdout=subprocess.PIPE, text=True).stdout


def query(sql: str) -> list[object]:
    return list(map(json.loads, cli("query", f"pinot+{CONTROLLER}", sql, "--format=ndjson").splitlines()))


def expect(rows: list[dict[str, object]], step: str) -> None:
    for url in BROKERS:
        sql = f"SELECT * FROM pinot_query('SELECT id, name, tags FROM loaded LIMIT 9999', 'url={url}') ORDER BY id"
        deadline = time.monotonic() + 30
        # Servers load a segment, and brokers route to it, a moment after the upload.
        while True:
            try:
                if query(sql) == rows:
                    break
            except subprocess.CalledProcessError:
                pass
            if time.monotonic() > deadline:
                sys.exit(f"{step}: other rows through {url}")
            time.sleep(1)
        print(f"{step}: {len(rows)} rows through {url}")


def upload(name: str, first: int, *flags: str) -> list[dict[str, object]]:
    rows = [{"id": 2**60 + n, "name": f"é{n % 7}", "tags": [n, -n]} for n in range(first, first + ROWS)]
    (FOLDER / "rows.ndjson").write_text("".join(json.dumps(row) + "\n" for row in rows))
    cluster = ["--table=loaded", f"--controller={CONTROLLER}"]
    cli("import", "rows.ndjson", f"--output={name}", "--segment-rows=300", *cluster)
    cli("upload", name, *cluster, *flags)
    return rows


def main() -> None:
    FOLDER.mkdir()
    fields = [
        {"name": "id", "dataType": "LONG"},
        {"name": "name", "dataType": "STRING"},
        {"name": "tags", "dataType": "INT", "singleValueField": False},
    ]
    post("/schemas", {"schemaName": "loaded", "dimensionFieldSpecs": fields})
    config = {
        "tableName": "loaded",
        "tableType": "OFFLINE",
        "segmentsConfig": {"replication": "1", "schemaName": "loaded"},
        "tenants": {},
        "metadata": {},
        "tableIndexConfig": {"invertedIndexColumns": ["name"], "rangeIndexColumns": ["id"]},
    }
    post("/tables", config)
    expect(upload("first", 0), "upload")
    rows = upload("second", ROWS, "--replace-all")
    expect(rows, "replacement")
    query("INSERT OVERWRITE loaded SELECT id, upper(name), tags FROM loaded")
    expect([{**row, "name": str(row["name"]).upper()} for row in rows], "INSERT OVERWRITE")


if __name__ == "__main__":
    main()
