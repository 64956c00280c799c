from __future__ import annotations

import html
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from . import _native
from .errors import UsageError

if TYPE_CHECKING:
    import pandas
    import polars

PREVIEW_ROWS = 10
PREVIEW_CELL_LENGTH = 60

# A terminal would act on these.
CONTROL_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0))}


def _without_views(data_type: pa.DataType, is_nested: bool = False) -> pa.DataType:
    """PyArrow cannot give pandas the views inside a list or a map."""
    if pa.types.is_map(data_type):
        return pa.map_(_without_views(data_type.key_type, True), _without_views(data_type.item_type, True))
    if pa.types.is_list(data_type):
        return pa.list_(_without_views(data_type.value_type, True))
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return plain.get(data_type, data_type) if is_nested else data_type


class Result:
    """The rows of a statement. Each method runs the query afresh, without the GIL, and Ctrl-C stops it."""

    def __init__(self, prepare: Callable[[], _native.Query]) -> None:
        query = prepare()
        self._prepare = prepare
        self._schema = pa.table(query.no_rows()).schema
        self._outcome = pa.table(query.start().read(None)) if query.is_command else None
        self._planned = [] if query.is_command else [query]

    @property
    def schema(self) -> pa.Schema:
        """The names and types of the columns."""
        return self._schema

    def _start(self) -> _native.Stream:
        try:
            query = self._planned.pop()
        except IndexError:
            query = self._prepare()
            if pa.table(query.no_rows()).schema != self._schema:
                raise UsageError("the table's columns have changed: call sql() again") from None
        return query.start()

    def to_arrow(self) -> pa.Table:
        """Every row, as a PyArrow table."""
        return pa.table(self._start().read(None)) if self._outcome is None else self._outcome

    def to_pandas(self) -> pandas.DataFrame:
        """Every row, as a pandas frame. Integers with nulls stay exact, in pandas' nullable types."""
        import pandas

        table = self.to_arrow()
        table = table.cast(pa.schema([field.with_type(_without_views(field.type)) for field in table.schema]))
        exact = {pa.int32(): pandas.Int32Dtype(), pa.int64(): pandas.Int64Dtype(), pa.uint64(): pandas.UInt64Dtype()}
        nullable = {column.type: exact.get(column.type) for column in table.columns if column.null_count}
        return table.to_pandas(types_mapper=nullable.get)

    def to_polars(self) -> polars.DataFrame:
        """Every row, as a Polars frame. A decimal of over 38 digits is text."""
        import polars

        table = self.to_arrow()
        wide = [field.with_type(pa.string()) if pa.types.is_decimal256(field.type) else field for field in table.schema]
        return polars.DataFrame(polars.from_arrow(table.cast(pa.schema(wide)), rechunk=False))

    def batches(self, size: int = 65_536) -> Iterator[pa.RecordBatch]:
        """Streams batches of exactly `size` rows, but for the last. Dropping the iterator cancels the query."""
        if size < 1:
            raise UsageError("a batch needs at least one row")
        if self._outcome is not None:
            return iter(list(self._outcome.to_batches(size)))
        stream = self._start()
        return (batch for batches in iter(lambda: pa.table(stream.read(size)).to_batches(), []) for batch in batches)

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        """Streams the rows to any library that takes Arrow's PyCapsule interface, such as DuckDB."""

        # Some libraries open a stream only to see its schema, so the query starts with the first batch.
        def lazily() -> Iterator[pa.RecordBatch]:
            yield from self.batches()

        return pa.RecordBatchReader.from_batches(self._schema, lazily()).__arrow_c_stream__(requested_schema)

    def _preview(self) -> tuple[list[list[str]], str]:
        """The header and the first rows as text, and a note if there are more."""
        first = next(self.batches(PREVIEW_ROWS + 1), None)
        columns = [] if first is None else [column.slice(0, PREVIEW_ROWS).to_pylist() for column in first.columns]
        rows = [["NULL" if value is None else str(value) for value in row] for row in zip(*columns, strict=True)]
        cut = [
            [text if len(text) <= PREVIEW_CELL_LENGTH else text[: PREVIEW_CELL_LENGTH - 1] + "…" for text in row]
            for row in rows
        ]
        has_more = first is not None and first.num_rows > PREVIEW_ROWS
        return [self._schema.names, *cut], f"The first {PREVIEW_ROWS} rows" if has_more else ""

    def __repr__(self) -> str:
        rows, note = self._preview()
        rows = [[text.translate(CONTROL_ESCAPES) for text in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, note]).rstrip()

    def _repr_html_(self) -> str:
        rows, note = self._preview()
        tags = ["th"] + ["td"] * (len(rows) - 1)
        cells = [
            "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in row) for tag, row in zip(tags, rows, strict=True)
        ]
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + f"</table>{note}"
