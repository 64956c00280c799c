"""Uploads segments to the cluster that `live-check` started, and reads them back by each kind of discovery.

It also checks a replacement that is run again after a failure, the refusal of repeated rows, the check of the schema,
a hybrid table's guard, and an export across a retention run.
"""

import contextlib
import json
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CONTROLLER, FEEDER, ROWS = "http://localhost:9000", "http://localhost:9093", 500
BINARY, CLUSTER_DIR = sys.argv[1:]
BROKERS = ["http://localhost:1,localhost:8099", f"pinot+{CONTROLLER}", "zk://localhost:2181/PinotCluster"]
FOLDER = Path(CLUSTER_DIR) / "upload"
DAY, FIRST_DAY = 86_400_000, 1_704_067_200_000


def post(path: str, body: object, method: str = "POST") -> None:
    request = urllib.request.Request(
        CONTROLLER + path, json.dumps(body).encode(), {"Content-Type": "application/json"}, method=method
    )
    urllib.request.urlopen(request, timeout=60).close()


def cli(*arguments: str) -> str:
    return subprocess.run([BINARY, *arguments], cwd=FOLDER, check=True, stdout=subprocess.PIPE, text=True).stdout


def refused(cause: str, *arguments: str) -> None:
    result = subprocess.run([BINARY, *arguments], cwd=FOLDER, check=False, capture_output=True, text=True)
    if result.returncode != 1 or cause not in result.stderr:
        sys.exit(f"{arguments}: expected an error about {cause}, but got {result.returncode}: {result.stderr}")
    print(f"refused: {cause}")


def get(path: str) -> bytes:
    with urllib.request.urlopen(CONTROLLER + path, timeout=60) as reply:
        return bytes(reply.read())


class BusyController(BaseHTTPRequestHandler):
    """Passes each call on to the controller, but answers the commit of a replacement with a 503."""

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) if self.command == "POST" else None
        status, reply = 503, b"{}"
        if "endReplaceSegments" not in self.path:
            headers = {"Content-Type": self.headers.get("Content-Type", "application/json")}
            request = urllib.request.Request(CONTROLLER + self.path, body, headers, method=self.command)
            try:
                with urllib.request.urlopen(request, timeout=120) as answer:
                    status, reply = answer.status, answer.read()
            except urllib.error.HTTPError as error:
                status, reply = error.code, error.read()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def do_POST(self) -> None:
        self.do_GET()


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


def build(name: str, first: int) -> list[dict[str, object]]:
    rows = [{"id": 2**60 + n, "name": f"é{n % 7}", "tags": [n, -n]} for n in range(first, first + ROWS)]
    (FOLDER / "rows.ndjson").write_text("".join(json.dumps(row) + "\n" for row in rows))
    cli(
        "import",
        "rows.ndjson",
        f"--output={name}",
        "--segment-rows=300",
        "--table=loaded",
        f"--controller={CONTROLLER}",
    )
    return rows


def upload(name: str, first: int, *flags: str) -> list[dict[str, object]]:
    rows = build(name, first)
    cli("upload", name, "--table=loaded", f"--controller={CONTROLLER}", *flags)
    return rows


def run_retention_while(text: bytes) -> None:
    """Retention deletes the losing side of each lineage entry, and removes the entry in a later run."""
    deadline = time.monotonic() + 120
    while text in get("/segments/loaded/lineage?type=OFFLINE"):
        if time.monotonic() > deadline:
            sys.exit(f"retention left {text!r} in the lineage")
        get("/periodictask/run?taskname=RetentionManager&tableName=loaded&type=OFFLINE")
        time.sleep(5)


def check_retried_replacement(old: list[dict[str, object]]) -> None:
    rows, command = build("third", 2 * ROWS), ["upload", "third", "--table=loaded", "--replace-all"]
    with ThreadingHTTPServer(("127.0.0.1", 0), BusyController) as busy:
        threading.Thread(target=busy.serve_forever, daemon=True).start()
        refused("503", *command, f"--controller=http://127.0.0.1:{busy.server_port}")
        busy.shutdown()
    expect(old, "failed replacement")
    for _ in range(2):
        cli(*command, f"--controller={CONTROLLER}")
        expect(rows, "retried replacement")

    run_retention_while(b"REVERTED")
    expect(rows, "retention after the retry")


def check_repeats() -> None:
    """Only the custom maps of the live segments can show these, since the lineage is gone."""
    run_retention_while(b"segmentsFrom")
    target = ["--table=loaded", f"--controller={CONTROLLER}"]
    refused("has been replaced", "upload", "first", *target)
    cli("import", "rows.ndjson", "--output=recut", "--segment-rows=77", *target)
    refused("same rows", "upload", "recut", *target)


def check_schema() -> None:
    (FOLDER / "numbers.csv").write_text("id,name\n1,90210\n")
    cli("import", "numbers.csv", "--table=loaded", "--output=inferred")
    refused('"name" as', "upload", "inferred", "--table=loaded", f"--controller={CONTROLLER}")


def check_hybrid_guard() -> None:
    time_column = {"name": "ts", "dataType": "LONG", "format": "1:MILLISECONDS:EPOCH", "granularity": "1:DAYS"}
    post("/schemas", {"schemaName": "halves", "dateTimeFieldSpecs": [time_column]})
    segments = {"replication": "1", "replicasPerPartition": "1", "schemaName": "halves", "timeColumnName": "ts"}
    config = {"tableName": "halves", "segmentsConfig": segments, "tenants": {}, "metadata": {}}
    post("/tables", {**config, "tableType": "OFFLINE", "tableIndexConfig": {}})
    query(f"INSERT INTO halves VALUES ({FIRST_DAY}), ({FIRST_DAY + 4 * DAY})")
    urllib.request.urlopen(urllib.request.Request(f"{FEEDER}/topics/halves/1", b"", method="PUT"), timeout=60).close()
    stream = {
        "streamType": "kafka",
        "stream.kafka.topic.name": "halves",
        "stream.kafka.broker.list": "localhost:9092",
        "stream.kafka.consumer.type": "lowlevel",
        "stream.kafka.consumer.factory.class.name": "org.apache.pinot.plugin.stream.kafka20.KafkaConsumerFactory",
        "stream.kafka.decoder.class.name": "org.apache.pinot.plugin.stream.kafka.KafkaJSONMessageDecoder",
    }
    post("/tables", {**config, "tableType": "REALTIME", "tableIndexConfig": {"streamConfigs": stream}})

    before = query("SELECT COUNT(*) FROM halves_OFFLINE")
    late = f"INSERT INTO halves VALUES ({FIRST_DAY + 29 * DAY})"
    refused("time boundary", "query", f"pinot+{CONTROLLER}", late, "--committed-only")
    if query("SELECT COUNT(*) FROM halves_OFFLINE") != before:
        sys.exit("a refused INSERT changed the table")


def await_count(table: str, count: int, nudge: str) -> None:
    """Asks the controller for `nudge` until the broker counts that many rows."""
    sql, deadline = (
        f"SELECT * FROM pinot_query('SELECT COUNT(*) AS n FROM {table}', 'url={BROKERS[1]}')",
        time.monotonic() + 120,
    )
    while time.monotonic() < deadline:
        get(nudge)
        time.sleep(3)
        with contextlib.suppress(subprocess.CalledProcessError):
            if query(sql) == [{"n": count}]:
                return
    sys.exit(f"{table} did not come to {count} rows")


def check_archive() -> None:
    time_column = {"name": "ts", "dataType": "LONG", "format": "1:MILLISECONDS:EPOCH", "granularity": "1:DAYS"}
    post("/schemas", {"schemaName": "aging", "dateTimeFieldSpecs": [time_column]})
    segments = {"replication": "1", "schemaName": "aging", "timeColumnName": "ts", "segmentPushType": "APPEND"}
    config = {"tableName": "aging", "tableType": "OFFLINE", "tenants": {}, "metadata": {}, "tableIndexConfig": {}}
    post("/tables", {**config, "segmentsConfig": segments})
    now = int(time.time() * 1000)
    times = [now - 40 * DAY, now - 35 * DAY, now - DAY]
    for ts in times:
        query(f"INSERT INTO aging VALUES ({ts})")
    retention = "/periodictask/run?taskname=RetentionManager&tableName=aging&type=OFFLINE"
    await_count("aging", 3, retention)
    export = ["export", f"pinot+{CONTROLLER}", "aging", "lake"]
    cli(*export, "--keep-expired")

    limited = {**segments, "retentionTimeUnit": "DAYS", "retentionTimeValue": "30"}
    post("/tables/aging", {**config, "segmentsConfig": limited}, "PUT")
    await_count("aging", 1, retention)
    times.append(now - 2 * DAY)
    query(f"INSERT INTO aging VALUES ({times[-1]})")
    await_count("aging", 2, retention)
    refused("--keep-expired", *export)
    for _ in range(2):
        summary = json.loads(cli(*export, "--keep-expired", "--json"))
        if query("SELECT ts FROM 'lake/*.parquet' ORDER BY ts") != [{"ts": ts} for ts in sorted(times)]:
            sys.exit("the archive lost or doubled a row")
        print(
            f"archive: {summary['rows']} rows, {summary['rows_expired']} expired, by the {summary['checked_against']}"
        )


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
        # Without a push type, Pinot 0.11 fails to clean up a table's lineage.
        "segmentsConfig": {"replication": "1", "schemaName": "loaded", "segmentPushType": "APPEND"},
        "tenants": {},
        "metadata": {},
        "tableIndexConfig": {"invertedIndexColumns": ["name"], "rangeIndexColumns": ["id"]},
    }
    post("/tables", config)
    expect(upload("first", 0), "upload")
    rows = upload("second", ROWS, "--replace-all")
    expect(rows, "replacement")
    query("INSERT OVERWRITE loaded SELECT id, upper(name), tags FROM loaded")
    rows = [{**row, "name": str(row["name"]).upper()} for row in rows]
    expect(rows, "INSERT OVERWRITE")
    check_retried_replacement(rows)
    check_repeats()
    check_schema()
    check_hybrid_guard()
    check_archive()


if __name__ == "__main__":
    main()
