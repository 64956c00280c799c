from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

import pyarrow as pa

from . import _native
from .errors import UsageError
from .result import Result

Location: TypeAlias = str | os.PathLike[str]
T = TypeVar("T")


@dataclass(frozen=True)
class ExportSummary:
    """What a destination holds after `Database.export`."""

    rows: int
    rows_written: int
    files: int
    bytes: int
    files_removed: int
    checked_against: Literal["broker", "controller", "files"]
    rows_expired: int
    rows_removed: int
    files_written: int
    paths_removed: list[str]
    is_dry_run: bool


def _listed(value: T | Sequence[T] | None) -> list[T]:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def _names(value: str | Sequence[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])


def _bound(params: Sequence[object] | Mapping[str, object] | None) -> pa.Table | None:
    """The parameters as one Arrow row, whose columns are named as the placeholders are."""
    if isinstance(params, str | bytes):
        raise UsageError("params must be a list or a dict")
    named = (
        params
        if isinstance(params, Mapping)
        else {str(number): value for number, value in enumerate(() if params is None else params, 1)}
    )
    columns = {}
    for name, value in named.items():
        try:
            columns[name] = pa.array([value])
        except (pa.ArrowException, OverflowError) as error:
            raise UsageError(f"the parameter ${name} has no SQL type: {error}") from error
    return pa.table(columns) if columns else None


class Database:
    """The tables of a location or a cluster. Make one with `connect`. Threads can share it."""

    def __init__(self, native: _native.Database) -> None:
        self._native = native

    def tables(self) -> list[str]:
        """The names of the tables."""
        return self._native.tables()

    def sql(self, query: str, params: Sequence[object] | Mapping[str, object] | None = None) -> Result:
        """Plans a statement. A list binds `?` or `$1`, and a dict binds `$name`.

        A query runs each time that its result is read. A statement that changes something runs here, once.
        """
        values = _bound(params)
        return Result(lambda: self._native.prepare(query, values))

    def inspect(self, table: str) -> dict[str, Any]:
        """The table's segments and columns, as `inspect --json` gives them."""
        report: dict[str, Any] = json.loads(self._native.inspect(table))
        return report

    def export(
        self,
        table: str,
        destination: Location,
        *,
        format: Literal["parquet", "csv", "ndjson", "arrow"] = "parquet",
        columns: str | Sequence[str] | None = None,
        where: str | None = None,
        partition_by: str | Sequence[str] | None = None,
        file_size: int | str | None = None,
        keep_expired: bool = False,
        mirror: bool = False,
        allow_missing: bool = False,
        allow_overlap: bool = False,
        replaced: str | Sequence[str] | None = None,
        skip_broker_check: bool = False,
        dry_run: bool = False,
    ) -> ExportSummary:
        """Makes a folder or an object-store prefix hold the table's rows, redoing only what has changed.

        The keywords are the flags of the command `export`.
        """
        flags: dict[str, object] = {
            "format": format,
            "columns": _names(columns),
            "condition": where,
            "partition_by": _names(partition_by),
            "file_size": None if file_size is None else str(file_size),
            "keep_expired": keep_expired,
            "mirror": mirror,
            "allow_missing": allow_missing,
            "allow_overlap": allow_overlap,
            "replaced": _names(replaced),
            "skip_broker_check": skip_broker_check,
            "dry_run": dry_run,
        }
        return ExportSummary(**json.loads(self._native.export(table, destination, flags)))

    def __datafusion_catalog_provider__(self, session: object) -> object:
        """Lets `datafusion.SessionContext.register_catalog_provider` take this object."""
        return self._native.catalog_capsule(session)


def connect(
    location: Location | Sequence[Location] | None = None,
    *,
    controller: str | None = None,
    config: Location | Sequence[Location] | None = None,
    **options: object,
) -> Database:
    """Opens a server's directory, a deep store, a table, a segment or an archive: a path or an object-store URL.

    The options are the command line's flags, such as `append_only=True` or `memory_limit="2G"`, and the settings of
    object stores, such as `aws_endpoint`. One that can be repeated takes a list.
    """
    given = {"controller": controller, "config": config, **options}
    pairs = [(name, str(value)) for name, values in given.items() for value in _listed(values)]
    return Database(_native.Database(_listed(location), pairs))
