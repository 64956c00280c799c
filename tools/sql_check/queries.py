"""Random queries on several tables. Each has one right answer: wherever order matters, it is total."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from random import Random

from expressions import COMPARABLE, COMPARISONS, KINDS, Expressions, Kind, Value, of_kinds
from layers import Layers
from tables import TABLES, Table

# Estimates of rows, which keep each query quick.
MAX_RESULT_ROWS = 1_000
MAX_JOINED_ROWS = 40_000
SMALL_TABLES = [table for table in TABLES if table.rows < 100]
MAX_DEPTH = 2

JOINS = {
    "JOIN": 10,
    "LEFT JOIN": 4,
    "RIGHT JOIN": 2,
    "FULL JOIN": 2,
    "LEFT SEMI JOIN": 1,
    "LEFT ANTI JOIN": 1,
}
SET_OPERATIONS = {"UNION": 2, "UNION ALL": 3, "INTERSECT": 1, "INTERSECT ALL": 1, "EXCEPT": 1, "EXCEPT ALL": 1}


@dataclass(frozen=True)
class Query:
    sql: str
    is_ordered: bool = False
    features: frozenset[str] = frozenset()
    # The table and the condition, if an export can answer it.
    export: tuple[str, str] | None = None


@dataclass(frozen=True)
class Relation:
    """What follows FROM, or a whole SELECT."""

    sql: str
    columns: list[Value]
    rows: float
    # Columns that are unique together, if any are known.
    key: list[Value] = field(default_factory=list)
    is_ordered: bool = False


def listed(values: Sequence[Value]) -> str:
    return ", ".join(value.sql for value in values)


def unique(values: Sequence[Value]) -> list[Value]:
    return list({value.sql: value for value in values}.values())


def table_columns(table: Table, prefix: str = "") -> list[Value]:
    return [Value.resembling(name, prefix + name, table.rows) for name in table.types]


class Generator(Expressions):
    def __init__(self, random: Random) -> None:
        super().__init__(random)
        self.aliases = 0
        self.common_tables: list[Relation] = []
        self.join_keys: list[Value] = []

    def alias(self) -> str:
        self.aliases += 1
        return f"t{self.aliases}"

    def table(self, tables: Sequence[Table] = TABLES) -> Relation:
        table = self.pick(tables)
        alias = self.alias()
        if table.is_parquet:
            self.features.add("parquet")
        if table.has_upserts:
            self.features.add("hidden rows")
        columns = table_columns(table, f"{alias}.")
        key = [column for column in columns if column.name == "id" and not table.has_duplicates]
        return Relation(f"{table.sql} {alias}", columns, table.rows, key)

    def aliased(self, sql: str, select: Relation) -> Relation:
        alias = self.alias()
        columns = [column.derive(f"{alias}.{column.sql}") for column in select.columns]
        return Relation(f"{sql} {alias}", columns, select.rows)

    def source(self, depth: int) -> Relation:
        if self.common_tables and self.chance(0.5):
            number = self.random.randrange(len(self.common_tables))
            return self.aliased(f"w{number}", self.common_tables[number])
        if depth < MAX_DEPTH and self.embellish(0.22):
            self.features.add("derived table")
            select = self.select(depth + 1)
            return self.aliased(f"({select.sql})", select)
        if self.embellish(0.12):
            summary = self.summary()
            return self.aliased(f"({summary.sql})", summary)
        return self.table()

    def summary(self) -> Relation:
        """One row for each key, or one in all. DataFusion draws conclusions from that."""
        self.features.add("summary table")
        table = self.table()
        keys = self.some(of_kinds(table.columns, COMPARABLE), 2) if self.chance(0.85) else []
        rows = min(table.rows, prod(key.distinct for key in keys))
        if keys and self.chance(0.3):
            outputs, columns = self.outputs(keys, depth=1)
            return Relation(f"SELECT DISTINCT {outputs} FROM {table.sql}", columns, rows)
        outputs, columns = self.outputs([*keys, self.aggregate(table.columns)], depth=1)
        groups = f" GROUP BY {listed(keys)}" if keys else ""
        return Relation(f"SELECT {outputs} FROM {table.sql}{groups}", columns, rows)

    # Joins

    def matching(self, left: Sequence[Value], right: Sequence[Value]) -> tuple[Value, Value]:
        """A value from each side that are often equal."""
        first = self.column(left, [Kind.INTEGER] if self.chance(0.65) else COMPARABLE)
        family = ["id", "ref"] if first.like in ["id", "ref"] else [first.like]
        alike = [column for column in right if column.like in family and column.kind == first.kind]
        second = self.pick(alike) if alike and self.chance(0.9) else self.column(right, [first.kind])
        if first.kind == Kind.QUARTERS:
            self.features.add("float keys")
        if first.kind != Kind.RANK and self.embellish(0.08):
            first = self.computed(first, left)
        return first, second

    def equality(self, first: Value, second: Value) -> str:
        if self.chance(0.1):
            self.features.add("IS NOT DISTINCT FROM")
            return f"({first.sql} IS NOT DISTINCT FROM {second.sql})"
        return f"{first.sql} = {second.sql}"

    def inequality(self, left: Sequence[Value], right: Sequence[Value]) -> str:
        first, second = self.matching(left, right)
        return f"{first.sql} {self.pick(COMPARISONS[1:])} {second.sql}"

    def join_condition(self, left: Relation, right: Relation) -> tuple[str, float]:
        """The condition, and the rows that meet it."""
        pairs = left.rows * right.rows
        if pairs < MAX_JOINED_ROWS and self.chance(0.08):
            self.features.add("join without equality")
            condition = self.inequality(left.columns, right.columns)
            if self.chance(0.5):
                condition = f"({self.equality(*self.matching(left.columns, right.columns))} OR {condition})"
            return condition, pairs / 2
        first, second = self.matching(left.columns, right.columns)
        self.join_keys += [first, second]
        terms = [self.equality(first, second)]
        if self.embellish(0.15):
            terms.append(self.equality(*self.matching(left.columns, right.columns)))
        if self.embellish(0.1) and len(integers := of_kinds(left.columns, [Kind.INTEGER])) > 1:
            self.features.add("key of several columns")
            parts = " + ".join(f"{column.sql} % 2" for column in self.random.sample(integers, 2))
            terms.append(f"{parts} = {self.column(right.columns, [Kind.INTEGER]).sql} % 3")
        if self.embellish(0.03):
            terms.append(self.test_without_columns())
        if self.chance(0.3):
            self.features.add("extra join condition")
            on_both = self.chance(0.6)
            columns = left.columns + right.columns
            terms.append(self.inequality(left.columns, right.columns) if on_both else self.condition(columns))
        different = max(first.distinct, second.distinct)
        # Nulls can be the commonest value by far.
        return " AND ".join(terms), pairs / (min(different, 6) if "DISTINCT" in terms[0] else different)

    def join(self, left: Relation, right: Relation) -> Relation:
        columns = left.columns + right.columns
        key = left.key + right.key if left.key and right.key else []
        if self.chance(0.05):
            self.features.add("CROSS JOIN")
            return Relation(f"{left.sql} CROSS JOIN {right.sql}", columns, left.rows * right.rows, key)
        kind = self.feature(JOINS)
        condition, rows = self.join_condition(left, right)
        sql = f"{left.sql} {kind} {right.sql} ON {condition}"
        if kind in ["LEFT SEMI JOIN", "LEFT ANTI JOIN"]:
            # DuckDB and DataFusion may both visit each matching pair.
            return replace(left, sql=sql, rows=left.rows if rows < MAX_JOINED_ROWS else rows)
        return Relation(sql, columns, rows if kind == "JOIN" else max(rows, left.rows, right.rows), key)

    def joined(self, depth: int) -> Relation:
        relation = self.source(depth)
        for _ in range(self.pick([0, 0, 1, 1, 1, 2, 2, 3] if depth == 0 else [0, 0, 0, 1])):
            features = set(self.features)
            longer = self.join(relation, self.source(depth))
            if longer.rows <= MAX_JOINED_ROWS:
                relation = longer
            else:
                self.features = features
        return relation

    def narrow_table(self) -> Relation:
        """A table with few columns, so that a natural join finds rows. The first is always shared."""
        table = self.table(SMALL_TABLES)
        shared = [column for column in table.columns if column.name == "k"]
        columns = unique(shared + self.some(of_kinds(table.columns, COMPARABLE), 2))
        self.random.shuffle(columns)
        names = [column.derive(str(column.name)) for column in columns]
        return self.aliased(f"(SELECT {listed(columns)} FROM {table.sql})", Relation("", names, table.rows))

    def merging_join(self) -> Query:
        """USING and NATURAL, which make one column of two."""
        is_natural = self.feature({"USING": 2, "NATURAL": 1}) == "NATURAL"
        sides = [
            self.narrow_table() if is_natural or self.chance(0.4) else self.table(SMALL_TABLES)
            for _ in range(3 if self.chance(0.15) else 2)
        ]
        shared = [column for column in sides[0].columns if column.kind in COMPARABLE]
        for side in sides[1:]:
            shared = [column for column in shared if column.name in [other.name for other in side.columns]]
        merged = [column.derive(str(column.name)) for column in self.some(shared, 2)]
        sql = sides[0].sql
        for side in sides[1:]:
            kind = self.feature({kind: weight for kind, weight in JOINS.items() if kind.count(" ") < 2})
            sql += f" NATURAL {kind} {side.sql}" if is_natural else f" {kind} {side.sql} USING ({listed(merged)})"
        columns = [column for side in sides for column in side.columns]
        where = f" WHERE {self.condition(merged if self.chance(0.1) else columns)}" if self.chance(0.4) else ""
        if self.chance(0.5):
            self.features.add("*")
            return Query(f"SELECT * FROM {sql}{where}")
        values = self.some(of_kinds(columns, COMPARABLE), 2)
        # DataFusion finds the bare name ambiguous after a second join.
        if len(sides) == 2 or self.chance(0.3):
            values += merged
        outputs = ", ".join(f"{value.sql} AS c{number}" for number, value in enumerate(values))
        return Query(f"SELECT {outputs} FROM {sql}{where}")

    # Subqueries

    def subquery_source(self, outer: Relation, depth: int) -> Relation:
        """DuckDB may join a correlated subquery to every outer row, so one side is small."""
        if outer.rows > MAX_RESULT_ROWS or self.chance(0.7):
            return self.table(SMALL_TABLES)
        features = set(self.features)
        inner = self.joined(depth + 1)
        if inner.rows * outer.rows <= 20 * MAX_JOINED_ROWS:
            return inner
        self.features = features
        return self.table(SMALL_TABLES)

    def subquery_filter(self, outer: Relation, inner: Relation, correlated_share: float, only_equal: bool) -> str:
        terms = []
        if self.chance(correlated_share):
            self.features.add("correlated")
            if only_equal or self.chance(0.75):
                first, second = self.matching(inner.columns, outer.columns)
                terms.append(f"{first.sql} = {second.sql}")
            if not terms or (not only_equal and self.chance(0.25)):
                self.features.add("correlated by inequality")
                terms.append(self.inequality(inner.columns, outer.columns))
        if self.chance(0.5):
            terms.append(self.condition(inner.columns))
        return " WHERE " + " AND ".join(terms) if terms else ""

    def scalar_subquery(self, outer: Relation, depth: int) -> Value:
        self.features.add("scalar subquery")
        inner = self.subquery_source(outer, depth)
        call = self.aggregate(inner.columns)
        where = self.subquery_filter(outer, inner, 0.5, only_equal=True)
        return call.derive(f"(SELECT {call.sql} FROM {inner.sql}{where})")

    def subquery_test(self, outer: Relation, depth: int) -> str:
        if self.chance(0.2):
            scalar = self.scalar_subquery(outer, depth)
            return f"{self.column(outer.columns, [scalar.kind]).sql} {self.pick(COMPARISONS)} {scalar.sql}"
        inner = self.subquery_source(outer, depth)
        form = self.feature({"EXISTS": 2, "NOT EXISTS": 2, "IN": 3, "NOT IN": 3, "ANY": 1, "ALL": 1})
        if form.endswith("EXISTS"):
            return f"{form} (SELECT 1 FROM {inner.sql}{self.subquery_filter(outer, inner, 0.9, only_equal=False)})"
        first, second = self.matching(outer.columns, inner.columns)
        operator = form if form.endswith("IN") else f"{self.pick(COMPARISONS)} {form}"
        where = self.subquery_filter(outer, inner, 0.15, only_equal=False)
        return f"{first.sql} {operator} (SELECT {second.sql} FROM {inner.sql}{where})"

    def test_without_columns(self) -> str:
        """An optimizer can move it anywhere, as far as its columns go."""
        self.features.add("condition without columns")
        if self.chance(0.25):
            return self.pick(["1 = 0", "1 = 1", "NULL = 1"])
        table = self.table(SMALL_TABLES)
        call = self.aggregate(table.columns)
        return self.comparison(call.derive(f"(SELECT {call.sql} FROM {table.sql})"))

    def where(self, source: Relation, depth: int) -> str:
        terms = [self.condition(source.columns)] if self.chance(0.45) else []
        if self.embellish(0.05):
            terms.append(self.test_without_columns())
        while depth < MAX_DEPTH and len(terms) < 3 and self.chance(0.22 if depth == 0 else 0.06):
            test = self.subquery_test(source, depth)
            if self.chance(0.25):
                self.features.add("subquery under OR")
                test = f"{self.maybe_not()}({test} OR {self.test(source.columns)})"
            terms.append(test)
        return " WHERE " + " AND ".join(terms) if terms else ""

    # Selects

    def outputs(self, values: Sequence[Value], depth: int, sort_keys: Sequence[Value] = ()) -> tuple[str, list[Value]]:
        """A select list, and its columns. Those of a derived table often take the names that tables have."""
        # DataFusion refuses an alias beside a column of that name.
        reserved = {value.name for value in [*values, *sort_keys]}
        items = []
        columns: list[Value] = []
        for value in unique(values):
            taken = {column.sql for column in columns}
            if value.name and (depth == 0 or value.name not in taken):
                items.append(value.sql)
                columns.append(value.derive(value.name))
                continue
            names = self.some(list(KINDS), 1) if depth > 0 and self.chance(0.5) else []
            names += [f"c{number}" for number in range(len(reserved) + len(taken) + 1)]
            name = next(name for name in names if name not in reserved | taken)
            items.append(f"{value.sql} AS {name}")
            columns.append(value.derive(name))
        return ", ".join(items), columns

    def namesakes(self, source: Relation, keys: Sequence[Value]) -> list[Value]:
        """Often, all columns with the name of one of `keys`: a filter on that key could be applied to any of them."""
        names = [key.name for key in keys if key in source.columns]
        if not names or self.chance(0.5):
            return []
        name = self.pick(names)
        return [column for column in source.columns if column.name == name]

    def plain(self, source: Relation, depth: int) -> Relation:
        values = [self.value(source.columns) for _ in range(self.random.randint(1, 3))]
        values += self.namesakes(source, self.join_keys)
        if depth > 0:
            values.append(self.column(source.columns, [Kind.INTEGER]))
        if source.rows <= MAX_RESULT_ROWS and self.chance(0.2):
            values += [self.window(source.columns, source.key) for _ in range(self.pick([1, 1, 2]))]
        elif depth < MAX_DEPTH and self.chance(0.08):
            self.features.add("subquery in the select list")
            if self.chance(0.95):
                values.append(self.scalar_subquery(source, depth))
            else:
                values.append(Value.resembling("b", f"({self.subquery_test(source, depth)})"))
        distinct = self.feature({"SELECT": 8, "SELECT DISTINCT": 1})
        outputs, columns = self.outputs(values, depth)
        sql = f"{distinct} {outputs} FROM {source.sql}{self.where(source, depth)}"
        if source.rows <= MAX_RESULT_ROWS and self.embellish(0.08):
            self.features.add("QUALIFY")
            sql += f" QUALIFY {self.comparison(self.window(source.columns, source.key))}"
        return Relation(sql, columns, source.rows)

    def grouped(self, source: Relation, depth: int) -> Relation:
        self.features.add("aggregate")
        keys = unique([self.value(source.columns) for _ in range(self.pick([0, 1, 1, 1, 2, 2, 3]))])
        calls = [self.aggregate(source.columns) for _ in range(self.random.randint(1, 3))]
        calls += [column.derive(f"MAX({column.sql})") for column in self.namesakes(source, self.join_keys)]
        groups = f" GROUP BY {listed(keys)}" if keys else ""
        rows = 1.0
        for key in keys:
            rows *= source.rows if key.like in ["d", "f"] else key.distinct
        if keys and all(key.name for key in keys) and self.chance(0.15):
            form = self.feature({"ROLLUP": 1, "CUBE": 1, "GROUPING SETS": 1})
            sets = f"({listed(keys)}), ({keys[-1].sql}), ()" if form == "GROUPING SETS" else listed(keys)
            groups = f" GROUP BY {form} ({sets})"
            if self.chance(0.4):
                calls.append(Value.resembling("k", f"GROUPING({keys[0].sql})"))
        if self.chance(0.2):
            self.features.add("HAVING")
            columns = [key for key in keys if key.name]
            groups += f" HAVING {self.comparison(self.pick([self.aggregate(source.columns), *calls, *columns]))}"
            if self.chance(0.25):
                groups += f" {self.pick(['AND', 'AND', 'OR'])} {self.test_without_columns()}"
        outputs, columns = self.outputs(keys + calls, depth)
        sql = f"SELECT {outputs} FROM {source.sql}{self.where(source, depth)}{groups}"
        return Relation(sql, columns, min(rows, source.rows))

    def set_operation(self, depth: int) -> Relation:
        first = self.joined(depth + 1)
        values = unique([self.value(first.columns) for _ in range(self.pick([1, 1, 2, 3]))])
        outputs, columns = self.outputs(values, depth + 1)
        sql = f"SELECT {outputs} FROM {first.sql}{self.where(first, depth + 1)}"
        rows = first.rows
        for number in range(self.pick([1, 1, 1, 2])):
            other = self.joined(depth + 1)
            items = []
            for place, value in enumerate(values):
                alike = [column for column in other.columns if column.like == value.like]
                items.append(f"{self.column(alike or other.columns, [value.kind]).sql} AS c{place}")
            sql = f"({sql})" if number else sql
            sql += f" {self.feature(SET_OPERATIONS)} SELECT {', '.join(items)} FROM {other.sql}"
            sql += self.where(other, depth + 1)
            rows += other.rows
        return Relation(sql, columns, rows)

    def limit(self) -> tuple[str, int]:
        self.features.add("LIMIT")
        rows = self.pick([1, 1, 2, 3, 5, 10, 40])
        if self.chance(0.25):
            self.features.add("OFFSET")
            return f" LIMIT {rows} OFFSET {self.pick([1, 2, 7, 30])}", rows
        return f" LIMIT {rows}", rows

    def sorted_by_all(self, select: Relation, is_limited: bool) -> Relation:
        positions = [str(place + 1) for place in range(len(select.columns))]
        self.random.shuffle(positions)
        limit, rows = self.limit() if is_limited else ("", select.rows)
        sql = f"{select.sql} ORDER BY {self.order(positions)}{limit}"
        return Relation(sql, select.columns, min(rows, select.rows), is_ordered=True)

    def top_rows(self, source: Relation, depth: int) -> Relation:
        """The first rows by keys that need not be selected."""
        self.features.add("top rows")
        values = self.some(of_kinds(source.columns, COMPARABLE), 3)
        leading = [self.value(source.columns) for _ in range(self.pick([1, 1, 2]))]
        values += self.namesakes(source, leading + self.join_keys)
        keys = unique(leading + (source.key or values))
        outputs, columns = self.outputs(values, depth, keys)
        limit, rows = self.limit()
        order = self.order([key.sql for key in keys])
        if keys[0].name and self.chance(0.15):
            self.features.add("DISTINCT ON")
            outputs = f"DISTINCT ON ({keys[0].sql}) {outputs}"
        sql = f"SELECT {outputs} FROM {source.sql}{self.where(source, depth)} ORDER BY {order}{limit}"
        return Relation(sql, columns, rows, is_ordered=True)

    def select(self, depth: int) -> Relation:
        form = self.random.random()
        if form < 0.12:
            select = self.set_operation(depth)
        elif form < 0.3:
            return self.top_rows(self.joined(depth), depth)
        elif form < 0.6:
            select = self.grouped(self.joined(depth), depth)
        else:
            select = self.plain(self.joined(depth), depth)
        if self.chance(0.15) or (depth == 0 and select.rows > MAX_RESULT_ROWS):
            return self.sorted_by_all(select, is_limited=True)
        if depth == 0 and self.chance(0.25):
            return self.sorted_by_all(select, is_limited=False)
        return select

    def key_chain(self) -> Query:
        """Inner joins along foreign keys, as in a schema of facts and dimensions, which give dynamic filters."""
        self.features.add("chain of keys")
        chain = self.table([table for table in TABLES if "id" in table.types])
        for _ in range(self.pick([2, 2, 3])):
            table = self.table([table for table in SMALL_TABLES if "ref" in table.types])
            key = self.pick([column for column in chain.columns if column.name in ["id", "ref"]])
            (partner,) = [column for column in table.columns if {column.name, key.name} == {"id", "ref"}]
            sql = f"{chain.sql} JOIN {table.sql} ON {key.sql} = {partner.sql}"
            chain = Relation(sql, chain.columns + table.columns, max(chain.rows, table.rows))
        outputs, columns = self.outputs([column for column in chain.columns if column.name == key.name], depth=0)
        where = f" WHERE {self.test(table.columns)}" if self.chance(0.7) else ""
        select = Relation(f"SELECT {outputs} FROM {chain.sql}{where}", columns, chain.rows)
        if chain.rows > MAX_RESULT_ROWS or self.chance(0.3):
            select = self.sorted_by_all(select, is_limited=True)
        return Query(select.sql, select.is_ordered)

    def star(self) -> Query:
        self.features.add("*")
        source = self.join(self.table(SMALL_TABLES), self.table(SMALL_TABLES))
        return Query(f"SELECT * FROM {source.sql}{self.where(source, 0)}")

    def filtered_table(self) -> Query:
        table = self.pick([table for table in TABLES if not table.is_parquet])
        columns = table_columns(table)
        condition = self.condition(columns)
        if table.rows > MAX_RESULT_ROWS:
            condition = f"{condition} AND ref % 50 = {self.random.randrange(50)}"
        return Query(f"SELECT * FROM {table.name} WHERE {condition}", export=(table.name, condition))

    def layered(self) -> Query:
        layers = Layers(self.random)
        sql = layers.sorted_stack()
        self.features |= layers.features
        return Query(sql, is_ordered=True)

    def with_common_tables(self) -> Query:
        while len(self.common_tables) < 2 and self.embellish(0.15):
            self.features.add("WITH")
            self.common_tables.append(self.select(1))
        definitions = ", ".join(f"w{number} AS ({table.sql})" for number, table in enumerate(self.common_tables))
        select = self.select(0)
        return Query(f"WITH {definitions} {select.sql}" if definitions else select.sql, select.is_ordered)


def generate(seed: int, number: int) -> Query:
    """A query depends on nothing else, so one can be made again without those before it."""
    generator = Generator(Random(f"{seed} query {number}"))
    forms = {
        generator.with_common_tables: 72,
        generator.layered: 10,
        generator.key_chain: 6,
        generator.merging_join: 6,
        generator.filtered_table: 4,
        generator.star: 2,
    }
    (form,) = generator.random.choices(list(forms), list(forms.values()))
    return replace(form(), features=frozenset(generator.features))
