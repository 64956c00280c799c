"""Random expressions on one row, which mean the same to DataFusion and to DuckDB as `judge.py` sets it up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto
from random import Random
from typing import TypeVar

from tables import draw

T = TypeVar("T")
COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]


class Kind(Enum):
    """Values of one kind can be compared with each other."""

    INTEGER = auto()
    # Floats whose sums are exact.
    QUARTERS = auto()
    # Floats whose sums would depend on their order, and so are never added.
    FRACTION = auto()
    # Unsigned in DataFusion, where arithmetic with signed integers would give decimals.
    RANK = auto()
    TEXT = auto()
    BOOLEAN = auto()
    TIME = auto()
    JSON = auto()


KINDS = {
    **dict.fromkeys(["id", "ref", "k", "n", "version"], Kind.INTEGER),
    **dict.fromkeys(["d", "f"], Kind.QUARTERS),
    "r": Kind.FRACTION,
    "s": Kind.TEXT,
    "b": Kind.BOOLEAN,
    "ts": Kind.TIME,
    "doc": Kind.JSON,
}
NUMBERS = [Kind.INTEGER, Kind.QUARTERS]
COMPARABLE = [kind for kind in Kind if kind != Kind.JSON]


@dataclass(frozen=True)
class Value:
    sql: str
    kind: Kind
    # Its values resemble those of this column in a table of this size, which gives literals that match some rows.
    like: str
    table_rows: int = 0

    @staticmethod
    def resembling(column: str, sql: str, table_rows: int = 0) -> "Value":
        return Value(sql, KINDS[column], column, table_rows)

    @property
    def name(self) -> str | None:
        """Its name, if it is a column."""
        name = self.sql.partition(".")[2] or self.sql
        return name if self.sql.replace(".", "_").isidentifier() else None

    @property
    def distinct(self) -> int:
        """A low estimate of its different values."""
        if self.like in ["id", "version"]:
            return max(self.table_rows, 1)
        return {"k": 6, "s": 8, "b": 2, "d": 20, "f": 20}.get(self.like, max(self.table_rows // 4, 8))

    def derive(self, sql: str) -> "Value":
        return replace(self, sql=sql)


def literal(value: object) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, float):
        # Without an exponent, DuckDB would read a decimal.
        return f"{value}e0"
    if isinstance(value, datetime):
        return f"TIMESTAMP '{value}'"
    return str(value).upper()


def of_kinds(columns: Sequence[Value], kinds: Sequence[Kind]) -> list[Value]:
    return [column for column in columns if column.kind in kinds]


class Expressions:
    """Makes the parts of one query, and notes the features that they use."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.features: set[str] = set()
        # Plain queries make failures easy to read, and elaborate ones find more.
        self.richness = random.choice([0.3, 0.6, 1.0])

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def embellish(self, share: float) -> bool:
        return self.chance(share * self.richness)

    def pick(self, options: Sequence[T]) -> T:
        return self.random.choice(options)

    def some(self, options: Sequence[T], most: int) -> list[T]:
        return self.random.sample(options, self.random.randint(1, min(most, len(options))))

    def feature(self, weights: Mapping[str, float]) -> str:
        """Picks a feature, and notes it."""
        (name,) = self.random.choices(list(weights), list(weights.values()))
        self.features.add(name)
        return name

    def maybe_not(self) -> str:
        return "NOT " if self.chance(0.35) else ""

    def literal_for(self, value: Value) -> str:
        return literal(draw(self.random, value.like, max(value.table_rows, 12)))

    def bound_for(self, value: Value) -> str:
        """A literal to compare with. Beside a FLOAT we round it as Pinot does, and DuckDB does that to a decimal."""
        text = self.literal_for(value)
        return text.removesuffix("e0") if value.kind == Kind.FRACTION else text

    def column(self, columns: Sequence[Value], kinds: Sequence[Kind] = COMPARABLE) -> Value:
        """A column of one of these kinds, or else an expression of the first that has few values."""
        if fitting := of_kinds(columns, kinds):
            return self.pick(fitting)
        like = next((name for name in "kdrsb" if KINDS[name] == kinds[0]), "ts" if kinds[0] == Kind.TIME else "k")
        made = Value.resembling(like, "")
        test = self.comparison(self.pick(of_kinds(columns, COMPARABLE)))
        return made.derive(f"CASE WHEN {test} THEN {self.literal_for(made)} ELSE {self.literal_for(made)} END")

    def value(self, columns: Sequence[Value], kinds: Sequence[Kind] = COMPARABLE) -> Value:
        documents = of_kinds(columns, [Kind.JSON])
        if documents and Kind.INTEGER in kinds and self.embellish(0.05):
            self.features.add("json")
            path = self.pick(["$.k", "$.in.k"])
            return Value.resembling("k", f"jsonpathlong({self.pick(documents).sql}, '{path}', -1)")
        column = self.column(columns, kinds)
        if column.kind == Kind.QUARTERS and Kind.FRACTION in kinds and self.embellish(0.15):
            return self.infinite(column)
        if column.kind == Kind.RANK or not self.embellish(0.3):
            return column
        if self.chance(0.35):
            return self.conditional(column, columns)
        return self.computed(column, columns)

    def infinite(self, value: Value) -> Value:
        """Zeros are common, so this is often NaN."""
        self.features.add("NaN and infinities")
        x = f"({value.sql} * CAST('inf' AS DOUBLE))"
        return Value.resembling("r", self.pick([x, x, f"(-{x})", f"({x} - {x})", f"({x} * 0e0)"]))

    def conditional(self, value: Value, columns: Sequence[Value]) -> Value:
        self.features.add("conditional")
        other = self.column(columns, [value.kind]).sql if self.chance(0.4) else self.literal_for(value)
        test = self.test(columns)
        forms = [
            f"COALESCE({value.sql}, {other})",
            f"NULLIF({value.sql}, {other})",
            f"CASE WHEN {test} THEN {value.sql} END",
            f"CASE WHEN {test} THEN {value.sql} ELSE {other} END",
        ]
        if value.kind == Kind.FRACTION:
            # Of a FLOAT and a DOUBLE, DuckDB's NULLIF gives a FLOAT, which would round a later bound.
            forms[1] = f"NULLIF(CAST({value.sql} AS DOUBLE), {other})"
        return value.derive(self.pick(forms))

    def computed(self, value: Value, columns: Sequence[Value]) -> Value:
        x = value.sql
        y = self.column(columns, [value.kind]).sql
        small = self.pick([2, 3, 7, -2])
        match value.kind:
            case Kind.INTEGER if self.chance(0.4):
                self.features.add("integer arithmetic")
                return Value.resembling("k", self.pick([f"({x} % {small})", f"({x} % NULLIF({y} % 5, 0))"]))
            case Kind.INTEGER:
                self.features.add("integer arithmetic")
                forms = [f"({x} + {small})", f"({small} - {x})", f"({x} * {small})", f"({x} / {small})", f"(-{x})"]
                forms += [f"({x} + {y})", f"({x} - {y})", f"({x} * ({y} % 4))", f"abs({x})", f"CAST({x} AS BIGINT)"]
            case Kind.QUARTERS:
                self.features.add("float arithmetic")
                forms = [f"(-{x})", f"({x} + {y})", f"({x} * 0.5e0)", f"({x} * 0e0)", f"abs({x})", f"floor({x})"]
            case Kind.TEXT:
                forms = [f"upper({x})", f"lower({x})", f"substr({x}, 1, 2)", f"({x} || {y})", f"concat({x}, 'b')"]
            case Kind.TIME:
                forms = [f"date_trunc('day', {x})", f"date_trunc('month', {x})", f"({x} + INTERVAL '7 hours')"]
            case Kind.BOOLEAN:
                forms = [f"(NOT {x})", f"({self.test(columns)})"]
            case _:
                forms = [f"(-{x})", f"abs({x})"]
        return value.derive(self.pick(forms))

    def comparison(self, value: Value) -> str:
        return f"{value.sql} {self.pick(COMPARISONS)} {self.bound_for(value)}"

    def in_list(self, value: Value) -> str:
        is_long = self.feature({"short IN list": 1, "long IN list": 1}) == "long IN list"
        items = [self.bound_for(value) for _ in range(self.pick([4, 9, 40] if is_long else [1, 2, 3]))]
        if self.chance(0.1):
            self.features.add("NULL in a list")
            items.append("NULL")
        if value.kind == Kind.QUARTERS:
            self.features.add("floats in a list")
        return f"{value.sql} {self.maybe_not()}IN ({', '.join(items)})"

    def json_test(self, document: Value) -> str:
        self.features.add("json")
        if self.chance(0.5):
            return f"jsonpathstring({document.sql}, '$.s', 'none') = '{self.pick(['a', 'b', 'none'])}'"
        return f"""json_match({document.sql}, '"{self.pick(["$.k", "$.in.k"])}" = {self.random.randrange(3)}')"""

    def test(self, columns: Sequence[Value]) -> str:
        """A condition with no AND or OR."""
        documents = of_kinds(columns, [Kind.JSON])
        if documents and self.chance(0.08):
            return self.json_test(self.pick(documents))
        value = self.value(columns)
        match self.random.randrange(12):
            case 0:
                return f"{value.sql} IS {self.maybe_not()}NULL"
            case 1 | 2:
                return self.in_list(value)
            case 3:
                return f"{value.sql} {self.maybe_not()}BETWEEN {self.bound_for(value)} AND {self.bound_for(value)}"
            case 4 | 5 if value.kind == Kind.TEXT:
                pattern = self.pick(["a%", "%b", "%a%", "_", "a_b", "%long t%", "%", "B%"])
                return f"{value.sql} {self.maybe_not()}{self.pick(['LIKE', 'LIKE', 'ILIKE'])} '{pattern}'"
            case 4 | 5 if value.kind == Kind.BOOLEAN:
                return self.pick([value.sql, f"{value.sql} IS NOT TRUE", f"{value.sql} IS FALSE"])
            case 6:
                other = self.column(columns, NUMBERS if value.kind in NUMBERS else [value.kind])
                return f"{value.sql} {self.pick(COMPARISONS)} {other.sql}"
            case 7 if self.chance(0.5):
                return f"({value.sql} IS {self.maybe_not()}DISTINCT FROM {self.bound_for(value)})"
            case _:
                return self.comparison(value)

    def condition(self, columns: Sequence[Value]) -> str:
        if not self.embellish(0.4):
            return self.test(columns)
        return f"{self.maybe_not()}({self.condition(columns)} {self.pick(['AND', 'OR'])} {self.test(columns)})"

    def direction(self) -> str:
        return self.pick(["", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS LAST"])

    def aggregate(self, columns: Sequence[Value], in_window: bool = False) -> Value:
        function = self.pick(["COUNT(*)", "COUNT", "SUM", "SUM", "MIN", "MAX", "AVG", "other"])
        distinct = ""
        if function in ["COUNT", "SUM", "AVG"] and not in_window and self.chance(0.25):
            self.features.add("DISTINCT aggregate")
            distinct = "DISTINCT "
        match function:
            case "COUNT(*)":
                call = Value.resembling("k", function)
            case "COUNT":
                call = Value.resembling("k", f"COUNT({distinct}{self.value(columns).sql})")
            case "AVG":
                call = Value.resembling("r", f"AVG({distinct}{self.value(columns, NUMBERS).sql})")
            case "other" if not in_window:
                function = self.pick(["bool_and", "bool_or"])
                call = Value.resembling("b", f"{function}({self.test(columns)})")
            case "MIN" | "MAX":
                argument = self.value(columns)
                call = argument.derive(f"{function}({argument.sql})")
            case _:
                argument = self.value(columns, NUMBERS)
                call = argument.derive(f"SUM({distinct}{argument.sql})")
        if not self.embellish(0.05 if in_window else 0.25):
            return call
        self.features.add("FILTER")
        return call.derive(f"{call.sql} FILTER (WHERE {self.condition(columns)})")

    def frame(self, unit: str) -> str:
        self.features.add(f"{unit} frame")
        bounds = ["UNBOUNDED PRECEDING", "3 PRECEDING", "1 PRECEDING", "CURRENT ROW", "2 FOLLOWING"]
        bounds.append("UNBOUNDED FOLLOWING")
        start = self.random.randrange(len(bounds) - 1)
        return f" {unit} BETWEEN {bounds[start]} AND {self.pick(bounds[max(start, 1) :])}"

    def window(self, columns: Sequence[Value], key: Sequence[Value]) -> Value:
        """A window function. Those that tell equal rows apart need `key`, the columns that are unique together."""
        self.features.add("window")
        partition = f"PARTITION BY {self.value(columns).sql} " if self.chance(0.65) else ""
        first = self.column(columns)
        if key and self.chance(0.55):
            keys = dict.fromkeys(value.sql for value in [first, *key])
            return self.window_on_rows(columns, f"{partition}ORDER BY {self.order(list(keys))}")
        over = f"{partition}ORDER BY {first.sql}{self.direction()}"
        match self.random.randrange(6):
            case 0 | 1:
                return Value(f"{self.pick(['RANK', 'DENSE_RANK'])}() OVER ({over})", Kind.RANK, "k")
            case 2:
                over = partition.strip()
            case 3 if first.kind in NUMBERS:
                over += self.frame("RANGE")
            case 4:
                over += self.frame("GROUPS")
        call = self.aggregate(columns, in_window=True)
        return call.derive(f"{call.sql} OVER ({over})")

    def window_on_rows(self, columns: Sequence[Value], over: str) -> Value:
        value = self.value(columns)
        match self.random.randrange(6):
            case 0 | 1:
                return Value(f"{self.pick(['ROW_NUMBER()', 'ROW_NUMBER()', 'NTILE(3)'])} OVER ({over})", Kind.RANK, "k")
            case 2:
                self.features.add("LAG or LEAD")
                return value.derive(f"{self.pick(['LAG', 'LEAD'])}({value.sql}, {self.pick([1, 2])}) OVER ({over})")
            case 3:
                forms = [f"FIRST_VALUE({value.sql})", f"LAST_VALUE({value.sql})", f"NTH_VALUE({value.sql}, 2)"]
                call = value.derive(self.pick(forms))
            case _:
                call = self.aggregate(columns, in_window=True)
        return call.derive(f"{call.sql} OVER ({over}{self.frame('ROWS')})")

    def order(self, keys: Sequence[str]) -> str:
        return ", ".join(key + self.direction() for key in keys)
