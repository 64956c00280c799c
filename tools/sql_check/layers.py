"""Deep stacks of small SELECTs, whose columns are often constant, equal, unique or sorted.

DataFusion carries such facts up through a plan, and leaves out sorts, keys and exchanges by them. Every layer has the
integer columns `a`, `b` and `c`, so any layer can stand on any other.
"""

from expressions import Expressions
from tables import TABLES

COLUMNS = ["a", "b", "c"]
BASE_TABLES = [table for table in TABLES if table.rows < 100 and "id" in table.types]
# With about eight rows of each table, this keeps a product of them all small.
MAX_TABLES = 4
JOINS = {"JOIN": 4, "LEFT JOIN": 3, "RIGHT JOIN": 3, "FULL JOIN": 2, "CROSS JOIN": 1, "LEFT SEMI JOIN": 1}
FRAMES = ["1 PRECEDING AND CURRENT ROW", "CURRENT ROW AND UNBOUNDED FOLLOWING", "UNBOUNDED PRECEDING AND 1 FOLLOWING"]


class Layers(Expressions):
    def shuffled(self) -> list[str]:
        return self.random.sample(COLUMNS, len(COLUMNS))

    def small_number(self) -> int:
        return self.random.randrange(5)

    def named(self, values: list[str]) -> str:
        """A select list of three values, in any order."""
        pairs = zip(self.random.sample(values, len(values)), COLUMNS, strict=True)
        return ", ".join(f"{value} AS {name}" for value, name in pairs)

    def below(self, select: str) -> str:
        """Renames the columns, since DataFusion refuses an alias beside a column of that name."""
        return f"({select}) t(x, y, z)"

    def inputs(self) -> list[str]:
        return self.random.sample(["x", "y", "z"], 3)

    def base(self) -> str:
        table = self.pick(BASE_TABLES)
        return f"SELECT {self.named(['id', 'k', self.pick(['k', 'id % 3', '1'])])} FROM {table.sql} WHERE id < 8"

    def filtered(self, source: str) -> str:
        x, y, z = self.inputs()
        number = self.small_number()
        tests = [f"{x} = {number}", f"{x} = {y}", f"{x} = {y} + 1", f"{x} IS NULL", f"{x} > {number}"]
        tests += [f"coalesce({x}, 1) = 1", f"{x} IS NOT DISTINCT FROM {y}", f"{x} % 2 = 0"]
        return f"SELECT {self.named([x, y, z])} FROM {source} WHERE {self.pick(tests)}"

    def computed_column(self, source: str) -> str:
        x, y, z = self.inputs()
        values = [str(self.small_number()), y, f"-{x}", f"{x} + {y}", f"{x} - {y}", f"{x} * {y}", f"abs({x})"]
        values += [f"coalesce({x}, 2)", f"nullif({x}, 2)", f"CAST({x} IS NULL AS INT)", f"CAST({x} > 2 AS INT)"]
        return f"SELECT {self.named([self.pick(values), self.pick([x, y]), z])} FROM {source}"

    def totals(self, source: str) -> str:
        x, y, z = self.inputs()
        return f"SELECT {self.named([f'max({x})', f'min({y})', f'count({z}) % 5'])} FROM {source}"

    def groups(self, source: str) -> str:
        x, y, z = self.inputs()
        first = f"array_agg({z} ORDER BY {self.order([x, z])})[1]"
        total = self.pick(["count(*)", f"max({z})", f"count(DISTINCT {z})", first])
        if self.chance(0.3):
            return f"SELECT {self.named([x, total, f'min({y})'])} FROM {source} GROUP BY {x}"
        if self.chance(0.2):
            # This cast makes one key of several.
            key = f"CAST({x} AS BOOLEAN)"
            other, keys = self.pick([(f"min({y})", key), (x, f"{key}, {x}"), (y, f"{y}, {key}")])
            return f"SELECT {self.named([f'CAST({key} AS INT)', total, other])} FROM {source} GROUP BY {keys}"
        keys = self.pick([f"{x}, {y}", f"{x}, {y}", f"ROLLUP ({x}, {y})"])
        return f"SELECT {self.named([x, y, total])} FROM {source} GROUP BY {keys}"

    def groups_of_groups(self, source: str) -> str:
        return self.groups(self.below(self.groups(source)))

    def unnested(self, source: str) -> str:
        x, y, z = self.inputs()
        return f"SELECT {self.named([x, f'unnest([{y}, {z}])', z])} FROM {source}"

    def distinct_rows(self, source: str) -> str:
        return f"SELECT DISTINCT {self.named(self.inputs())} FROM {source}"

    def top_rows(self, source: str) -> str:
        rows = self.pick([1, 3, 6, 50])
        limit = self.pick([f"LIMIT {rows}", f"LIMIT {rows}", f"LIMIT {rows} OFFSET 1", "OFFSET 2"])
        top = f"SELECT {self.named(self.inputs())} FROM {source} ORDER BY {self.order(self.shuffled())} {limit}"
        return f"({top}) ORDER BY {self.order(self.shuffled())}" if self.chance(0.2) else top

    def windowed(self, source: str) -> str:
        x, y, z = self.inputs()
        function = self.pick(
            ["rank()", "dense_rank()", "count(*)", f"count({z})", f"max({z})", f"min({y})", f"sum({z})"]
        )
        partition = self.pick(["", f"PARTITION BY {x}", f"PARTITION BY {x}, {z}"])
        order = self.pick(["", f"ORDER BY {self.order([y])}", f"ORDER BY {self.order([y, z])}"])
        if self.chance(0.3):
            # Rows that tie are equal, so a frame can count them.
            order = f"ORDER BY {self.order(self.inputs())} ROWS BETWEEN {self.pick(FRAMES)}"
        return f"SELECT {self.named([x, y, f'CAST({function} OVER ({partition} {order}) AS BIGINT)'])} FROM {source}"

    def join(self, left: str, right: str) -> str:
        kind = self.feature(JOINS)
        on = ""
        if kind != "CROSS JOIN":
            operators = [
                self.pick(["=", "=", "=", "=", "IS NOT DISTINCT FROM", "<"]) for _ in range(self.pick([1, 1, 2]))
            ]
            on = " ON " + " AND ".join(f"(l.{self.pick(COLUMNS)} {op} r.{self.pick(COLUMNS)})" for op in operators)
        sides = "l" if kind == "LEFT SEMI JOIN" else "lr"
        outputs = self.random.sample([f"{side}.{column}" for side in sides for column in COLUMNS], 3)
        return f"SELECT {self.named(outputs)} FROM ({left}) l {kind} ({right}) r{on}"

    def stack(self, tables: int) -> str:
        if tables == 1:
            select = self.base()
        else:
            on_left = self.random.randrange(1, tables)
            left, right = self.stack(on_left), self.stack(tables - on_left)
            operation = self.pick(["UNION ALL", "UNION ALL", "UNION", "EXCEPT"])
            select = f"({left}) {operation} ({right})" if self.chance(0.2) else self.join(left, right)
        layers = [
            self.filtered,
            self.computed_column,
            self.totals,
            self.groups,
            self.groups_of_groups,
            self.unnested,
            self.distinct_rows,
            self.top_rows,
            self.windowed,
        ]
        for _ in range(self.pick([0, 0, 1, 1, 2])):
            select = self.pick(layers)(self.below(select))
        return select

    def sorted_stack(self) -> str:
        self.features.add("layers")
        select = self.stack(self.random.randint(1, MAX_TABLES))
        keys = self.some(COLUMNS, 3)
        return (
            f"SELECT {', '.join(keys)} FROM ({select}) t ORDER BY {self.order(keys)}{self.pick(['', '', ' LIMIT 5'])}"
        )
