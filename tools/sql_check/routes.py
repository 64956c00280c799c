"""The ways in which a query can reach the product."""

import itertools
import json
import select
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random

import pyarrow as pa
from queries import Query
from tables import CONFIGS, LOCATION, TABLES, config_flags

# Ballista and export start a process for each query. Export can answer few queries, and takes most of those.
WEIGHTS = {"execute": 30, "sql": 20, "context": 20, "no-rules": 15, "python": 13, "ballista": 2, "export": 100}
PARTITIONS = [1, 2, 16]
# The least that leaves a session 16 partitions.
MEMORY_LIMIT = 2 << 30
TIMEOUT_SECONDS = 120


class Refused(Exception):
    """The product gave an error."""


class Panicked(Exception):
    """It panicked, died or hung."""


@dataclass(frozen=True)
class Settings:
    route: str
    partitions: int
    memory_limit: int | None
    # Makes small tables take the paths that are meant for large ones.
    small_thresholds: bool = False

    @property
    def features(self) -> list[str]:
        features = [f"route {self.route}", f"{self.partitions} partitions"]
        if self.memory_limit:
            features.append("memory limit")
        if self.small_thresholds:
            features.append("small thresholds")
        return features


def all_settings(route: str) -> list[Settings]:
    if route == "export":
        return [Settings(route, 1, None)]
    # Only Rust can set the thresholds.
    thresholds = [False] if route in ["python", "ballista"] else [False, True]
    return [Settings(route, *rest) for rest in itertools.product(PARTITIONS, [None, MEMORY_LIMIT], thresholds)]


def can_answer(route: str, query: Query) -> bool:
    return route != "export" or query.export is not None


def choose(random: Random, routes: list[str], query: Query) -> Settings | None:
    able = [route for route in routes if can_answer(route, query)]
    if not able:
        return None
    (route,) = random.choices(able, [WEIGHTS[route] for route in able])
    options = all_settings(route)
    # A memory limit turns hash joins off, and their dynamic filters with them.
    return random.choices(options, [1 if settings.memory_limit else 2 for settings in options])[0]


class Driver:
    """A long-lived process that speaks the protocol of `driver.rs`. A new one follows a panic."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self.command = [*command, LOCATION, *CONFIGS]
        self.folder = folder
        self.process: subprocess.Popen[bytes] | None = None

    def answer(self, sql: str, settings: Settings) -> pa.Table:
        if self.process is None:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        requests, replies = self.process.stdin, self.process.stdout
        assert requests and replies
        requests.write(json.dumps({"sql": sql, "settings": asdict(settings)}).encode() + b"\n")
        requests.flush()
        if not select.select([replies], [], [], TIMEOUT_SECONDS)[0]:
            self.stop()
            raise Panicked(f"no answer in {TIMEOUT_SECONDS} s")
        if not (header := replies.readline()):
            status = self.process.wait()
            self.stop()
            raise Panicked(f"the process ended with status {status}")
        kind, length = header.split()
        body = replies.read(int(length))
        if kind == b"rows":
            return pa.ipc.open_stream(body).read_all()
        if kind == b"error":
            raise Refused(body.decode())
        self.stop()
        raise Panicked(body.decode())

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None


class Product:
    def __init__(self, folder: Path, scheduler: str) -> None:
        self.folder = folder
        self.scheduler = scheduler
        self.rust = Driver(["sql_driver"], folder)
        self.python = Driver([sys.executable, str(Path(__file__).resolve().with_name("python_driver.py"))], folder)

    def answer(self, query: Query, settings: Settings) -> pa.Table:
        match settings.route:
            case "python":
                return self.python.answer(query.sql, settings)
            case "ballista":
                return self.on_cluster(query.sql, settings)
            case "export":
                assert query.export
                return self.exported(*query.export)
            case _:
                return self.rust.answer(query.sql, settings)

    def run(self, command: list[str]) -> bytes:
        try:
            done = subprocess.run(
                [*command, *config_flags(CONFIGS)], cwd=self.folder, capture_output=True, timeout=TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise Panicked(f"no answer in {TIMEOUT_SECONDS} s") from None
        message = done.stderr.decode().strip()
        if done.returncode not in [0, 1] or "panicked" in message:
            raise Panicked(message or f"the process ended with status {done.returncode}")
        if done.returncode:
            raise Refused(message.removeprefix("error: "))
        return done.stdout

    def on_cluster(self, sql: str, settings: Settings) -> pa.Table:
        command = ["datafusion-pinot-ballista", "query", LOCATION, sql, "--format=arrow"]
        command += [f"--scheduler={self.scheduler}", f"--cluster-cores={settings.partitions}"]
        if settings.memory_limit:
            command.append(f"--memory-limit={settings.memory_limit}")
        return pa.ipc.open_stream(self.run(command)).read_all()

    def exported(self, table: str, condition: str) -> pa.Table:
        (names,) = [list(known.types) for known in TABLES if known.name == table]
        with tempfile.TemporaryDirectory() as destination:
            command = ["datafusion-pinot", "export", LOCATION, table, destination, "--format=arrow"]
            self.run([*command, f"--where={condition}", f"--columns={','.join(names)}"])
            files = [pa.ipc.open_stream(file.read_bytes()).read_all() for file in Path(destination).rglob("*.arrows")]
        return pa.concat_tables(files) if files else pa.table({name: [] for name in names})

    def stop(self) -> None:
        self.rust.stop()
        self.python.stop()
