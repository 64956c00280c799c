from os import PathLike
from typing import final

VERSION: str

@final
class Batches:
    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...

@final
class Stream:
    def read(self, rows: int | None) -> Batches: ...

@final
class Query:
    @property
    def is_command(self) -> bool: ...
    def no_rows(self) -> Batches: ...
    def start(self) -> Stream: ...

@final
class Database:
    def __new__(cls, locations: list[str | PathLike[str]], options: list[tuple[str, str]]) -> Database: ...
    def tables(self) -> list[str]: ...
    def inspect(self, table: str) -> str: ...
    def prepare(self, sql: str, values: object | None) -> Query: ...
    def export(
        self,
        table: str,
        destination: str | PathLike[str],
        format: str,
        columns: list[str],
        condition: str | None,
        partition_by: list[str],
        file_size: str | None,
    ) -> str: ...
    def catalog_capsule(self, session: object) -> object: ...
