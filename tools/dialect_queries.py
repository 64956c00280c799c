"""The table and the random queries of `dialect_check.py`.

No query groups or sorts by -0.0, which Pinot keeps apart from 0.0.
"""

import json
import random
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

ROWS = 40
DIMENSIONS = {"id": "INT", "g": "STRING", "i": "INT", "k": "INT", "l": "LONG", "f": "FLOAT", "d": "DOUBLE"}
DIMENSIONS |= {"b": "BOOLEAN", "s": "STRING", "raw": "STRING", "n": "INT", "ns": "STRING", "nd": "DOUBLE"}
DIMENSIONS |= {"doc": "JSON", "shallow": "JSON"}
LISTS = {"ints": "INT", "tags": "STRING"}
SCHEMA = {
    "schemaName": "t",
    "dimensionFieldSpecs": [{"name": name, "dataType": kind} for name, kind in DIMENSIONS.items()]
    + [{"name": name, "dataType": kind, "singleValueField": False} for name, kind in LISTS.items()],
    "metricFieldSpecs": [{"name": "nm", "dataType": "DOUBLE"}],
}
TABLE = {
    "tableName": "t",
    "tableType": "OFFLINE",
    "segmentsConfig": {"replication": "1"},
    "tenants": {},
    "metadata": {},
    "tableIndexConfig": {
        "nullHandlingEnabled": True,
        "noDictionaryColumns": ["raw"],
        "jsonIndexConfigs": {"doc": {}, "shallow": {"maxLevels": 1}},
    },
}

TEXTS = ["", "a", "abc", "ABC", "abc\n", "a\r\n", "é", "É", "a b", "a-1", "10", "a\nb", "[a]", "ab\u2028", "a:l", "aab"]
ATOMS = [
    "a",
    "b",
    "A",
    "é",
    "É",
    "1",
    " ",
    "-",
    ".",
    ".",
    r"\w",
    r"\W",
    r"\d",
    r"\s",
    r"\S",
    r"\n",
    r"\h",
    r"\R",
    r"\.",
]
ATOMS += ["[a-c]", "[^a]", "[[:alpha:]]", r"[\w-]", "[a-z&&[^b]]", "[]a]", "[A-Z]", r"[^\s]", r"\x61", r"\Qa-\E", "]"]
ATOMS += [r"\p{Alpha}", r"\p{Lower}", r"\P{Upper}", r"\p{L}", r"\p{Lu}", r"\p{Punct}", r"\p{IsLatin}", r"\u00e9"]
ANCHORS = ["^", "$", "$", r"\b", r"\B", r"\Z", r"\z", r"\A"]
COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]
JSON_TESTS = ['"$.a" = 1', '"$.a" <> 2', '"$.o.x" = 1', '"$.o.x" IS NOT NULL', '"$.w[*]" = 2', '"$.w[0]" IN (1, 3)']
JSON_TESTS += ['"$.a" > 1', "\"$.a\" BETWEEN ''1'' AND 5", "\"$.a\" BETWEEN 2 AND ''11''", "\"$.s\" = ''abc''"]
JSON_TESTS += ["REGEXP_LIKE(\"$.s\", ''a.*$'')", "\"$.s\" LIKE ''abc''", '"$.a" NOT IN (1, 10)']


def random_rows(rng: random.Random) -> list[Json]:
    def or_null(value: object) -> object:
        return None if rng.random() < 0.3 else value

    rows = []
    for row in range(ROWS):
        fields = {"a": rng.choice([1, 2, 3, 10]), "s": rng.choice(TEXTS), "o": {"x": rng.randrange(2)}}
        fields["w"] = rng.sample(range(4), 2)
        document = json.dumps({key: value for key, value in fields.items() if rng.random() < 0.7})
        values: Json = {"id": row, "g": rng.choice("abcd"), "i": rng.randrange(-2, 5), "k": rng.randrange(3)}
        values["l"] = rng.choice([0, 3, -7, 10**10, 10**10 + 1])
        values["f"] = rng.choice([0, 0.1, 1.5, -2.5, 1e10])
        values["d"] = rng.choice([0, 0.1, 0.5, 2, -1.5, 100])
        values["b"] = rng.random() < 0.5
        values["s"] = values["raw"] = TEXTS[row % len(TEXTS)]
        values["n"] = or_null(rng.randrange(8))
        values["ns"] = or_null(rng.choice(["a", "b", "z"]))
        values["nd"] = or_null(rng.choice([0, 0.5, 3]))
        values["nm"] = or_null(rng.choice([0, 1.5, 4]))
        values["doc"] = values["shallow"] = document
        values["ints"] = or_null(rng.choices(range(5), k=rng.randint(1, 3)))
        values["tags"] = or_null(rng.choices("xyz", k=rng.randint(1, 3)))
        rows.append(values)
    return rows


class Queries:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.handles_nulls = False

    def pick(self, *choices: str | Callable[[], str]) -> str:
        choice = self.rng.choice(choices)
        return choice if isinstance(choice, str) else choice()

    def maybe(self, share: float, make: Callable[[], str]) -> str:
        return make() if self.rng.random() < share else ""

    def literal(self) -> str:
        return self.pick("0", "1", "2", "3", "-1", "0.5", "0.1", "1.5", "10000000001")

    def column(self) -> str:
        return self.pick("i", "k", "l", "f", "d", "n", "nd", "nm")

    def number(self, depth: int = 2) -> str:
        if depth == 0:
            return self.column()

        def inner() -> str:
            return self.number(depth - 1)

        def operand() -> str:
            return self.pick(inner, inner, self.literal)

        return self.pick(
            self.column,
            self.column,
            "(i / k)",
            lambda: f"({inner()} {self.pick('+', '-', '*', '/', '%')} {operand()})",
            lambda: f"{self.pick('sqrt', 'ln', 'abs', 'floor', 'sign')}({inner()})",
            lambda: f"{self.pick('least', 'greatest', 'COALESCE')}({inner()}, {operand()})",
            lambda: f"CAST({inner()} AS {self.pick('INT', 'LONG', 'FLOAT', 'DOUBLE')})",
            lambda: f"CASE {self.pick('k', 'n', 'f')} WHEN 1 THEN {inner()} WHEN 0.1 THEN 2 ELSE {operand()} END",
            lambda: self.case(depth - 1, inner, lambda: self.pick(operand, "'9'", "NULL")),
        )

    def case(self, depth: int, first: Callable[[], str], other: Callable[[], str]) -> str:
        second = self.maybe(0.3, lambda: f" WHEN {self.test(depth)} THEN {other()}")
        return f"CASE WHEN {self.test(depth)} THEN {first()}{second}{self.maybe(0.7, lambda: f' ELSE {other()}')} END"

    def regex(self, depth: int = 1) -> str:
        parts = []
        for _ in range(self.rng.randint(1, 3)):
            if self.rng.random() < 0.25:
                parts.append(self.pick(*ANCHORS))
                continue
            atom = self.pick(*ATOMS)
            if depth and self.rng.random() < 0.25:
                other = self.maybe(0.4, lambda: "|" + self.regex(0))
                atom = f"({self.pick('', '', '?:', '?i:')}{self.regex(0)}{other})"
            parts.append(atom + self.pick("", "", "", "*", "+", "?", "+?", "{1,2}"))
        return self.maybe(0.25, lambda: self.pick("(?i)", "(?i)", "(?iu)", "(?s)", "(?m)")) + "".join(parts)

    def text(self) -> str:
        def column() -> str:
            return self.pick("s", "raw", "ns", "g")

        return self.pick(
            column,
            lambda: f"regexpExtract(s, '{self.regex()}')",
            lambda: f"regexpExtract(raw, '({self.regex()}){self.regex(0)}', 1, 'none')",
            lambda: f"regexpReplace(s, '{self.regex()}', '{self.pick('X', '<$0>', '')}')",
            lambda: f"COALESCE(ns, {self.pick(column, repr('none'))})",
            lambda: f"{self.pick('upper', 'lower', 'trim', 'reverse')}({column()})",
            lambda: self.case(0, column, lambda: self.pick(column, "'x'", "NULL")),
            lambda: f"JSON_EXTRACT_SCALAR(doc, '$.{self.pick('s', 'a', 'o', 'w[0]')}', 'STRING', 'none')",
            lambda: f"concat({column()}, {self.pick(column, 'n', 'f')})",
            lambda: f"CAST({self.column()} {self.pick('', '* 2', '/ k')} AS STRING)",
        )

    def test(self, depth: int = 1) -> str:
        """A condition that can stand anywhere."""
        operator = self.pick(*COMPARISONS)
        negation = self.pick("", "NOT ")
        return self.pick(
            lambda: f"{self.number(depth)} {operator} {self.literal()}",
            lambda: f"{self.number(depth)} {operator} {self.literal()}",
            lambda: f"{self.literal()} {operator} {self.number(depth)}",
            lambda: f"{self.number(depth)} {operator} {self.number(0).replace('nd', 'id')}",
            lambda: f"{self.number(depth)} {negation}BETWEEN 0 AND {self.pick('1', '2.5', '0.1')}",
            lambda: f"{self.pick('i', 'n', 'd', 'f', '(i / k)')} {negation}IN (1, 2)",
            lambda: f"{self.pick('n', 'ns', 'nd', 'nm', lambda: self.number(depth))} IS {negation}NULL",
            lambda: f"({self.pick('b', 'b = true', 'i > 1')} {self.pick('AND', 'OR')} {self.pick('n > 2', 'k = 0')})",
            lambda: f"{self.pick('n', 'i')} IS {negation}DISTINCT FROM {self.pick('k', '2')}",
            lambda: f"{self.pick('g', 'ns', 's')} {operator} {self.pick(repr('a'), repr('b'), repr('null'))}",
        )

    def json_match(self) -> str:
        tests = f" {self.pick('AND', 'OR')} ".join(self.rng.sample(JSON_TESTS, self.rng.randint(1, 2)))
        condition = self.pick(tests, tests, tests, '"$.o.x" IS NULL')
        return f"JSON_MATCH({self.pick('doc', 'shallow')}, '{condition}')"

    def filter(self, depth: int = 1) -> str:
        if depth and self.rng.random() < 0.3:
            # Under null handling, Pinot's NOT lets null rows pass for some contents of a segment.
            negation = "" if self.handles_nulls else self.pick("", "NOT ")
            return f"{negation}({self.filter(0)} {self.pick('AND', 'OR')} {self.filter(0)})"
        flag = self.pick("", "", ", 'i'")
        return self.pick(
            self.test,
            self.test,
            self.test,
            self.json_match,
            lambda: f"REGEXP_LIKE({self.pick('s', 'raw')}, '{self.regex()}'{flag})",
            lambda: f"{self.pick('s', 'raw')} LIKE '{self.pick('a%', '%C', 'a_', 'é', '_', '%a%b', '[a]')}'",
            lambda: f"ints {self.pick(*COMPARISONS)} {self.rng.randrange(5)}",
            lambda: f"tags {self.pick('IN', 'NOT IN')} ('x', 'y')",
        )

    def where(self) -> str:
        return self.maybe(0.5, lambda: f" WHERE {self.filter()}")

    def aggregate(self) -> str:
        call = self.pick(
            "COUNT(*)",
            lambda: f"COUNT({self.pick(self.number, 'ns')})",
            lambda: f"{self.pick('SUM', 'AVG')}({self.number()})",
            lambda: f"{self.pick('MIN', 'MAX', 'MINMAXRANGE')}({self.number()})",
            lambda: f"{self.pick('PERCENTILE50', 'MODE', 'DISTINCTSUM')}({self.pick('i', 'n', 'nm', 'i + k')})",
            lambda: f"DISTINCTCOUNT({self.pick('n', 'ns', 'i', 'COALESCE(n, 1)')})",
            lambda: f"{self.pick('SUMMV', 'MAXMV', 'COUNTMV', 'DISTINCTCOUNTMV')}(ints)",
        )
        return call + self.maybe(0.15, lambda: f" FILTER (WHERE {self.filter(0)})")

    def direction(self) -> str:
        return self.pick("", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS LAST")

    def limit(self) -> str:
        return self.pick(" LIMIT 999", " LIMIT 999", " LIMIT 5", " LIMIT 3 OFFSET 2", " LIMIT 1, 4")

    def sort_key(self) -> str:
        """Adding 0 makes -0.0 sort with 0.0."""
        return self.pick(self.column, self.text, self.test, lambda: f"{self.number()} + 0")

    def selection(self) -> str:
        alias = self.pick("x", "x", "i", "n", "d")
        first = self.pick(self.column, lambda: f"{self.number()} + 0", "7 - i")
        second = self.pick(self.number, self.text, self.test, "1", "ints")
        key = self.pick("2", alias, f"{alias} + 1", f"0 - {alias}", self.sort_key, self.sort_key)
        order = f"{key}{self.direction()}, {self.pick('id', '1', '1 DESC')}"
        return f"SELECT id, {first} AS {alias}, {second} FROM t{self.where()} ORDER BY {order}{self.limit()}"

    def filtered(self) -> str:
        return f"SELECT id FROM t WHERE {self.filter()} LIMIT 999"

    def totals(self) -> str:
        return f"SELECT {self.aggregate()}, {self.aggregate()} FROM t{self.where()}"

    def key(self) -> str:
        return self.pick("g", "k", "n", "ns", "tags", "ints", "COALESCE(n, 1)", "n IS NULL", "i / k + 0", self.text)

    def groups(self) -> str:
        keys = ", ".join(dict.fromkeys([self.key(), self.key()]))
        return f"SELECT {keys}, {self.aggregate()} FROM t{self.where()} GROUP BY {keys} LIMIT 999"

    def distinct(self) -> str:
        return f"SELECT DISTINCT {self.key()} AS x, {self.pick('n', 'g')} FROM t{self.where()} LIMIT 999"

    def after_groups(self) -> str:
        key = self.pick("k", "i", "n", "id % 3")
        alias = self.pick("x", "x", "id", "d")
        derived = self.pick(
            f"CASE WHEN {key} > 1 THEN COUNT(*) END",
            f"CASE WHEN SUM(i) / SUM(k) > 0.5 THEN {key} END",
            f"{key} + COUNT(*)",
            f"COALESCE({key}, 5)",
            "SUM(i) / NULLIF(SUM(k), 0)",
            "SUM(i / k) >= AVG(f)",
            self.aggregate,
        )
        tested = self.pick("SUM(i) / SUM(k)", "SUM(i / k)", f"MAX({alias})", alias, "COUNT(*)")
        having = self.maybe(0.5, lambda: f" HAVING {tested} {self.pick(*COMPARISONS)} {self.pick('1', '2', 'SUM(k)')}")
        first = self.pick(alias, f"{alias} % 2 + 0", f"SUM({alias})", "COUNT(*)", "SUMPRECISION(i)")
        clauses = f"GROUP BY {self.pick('1', alias)}{having} ORDER BY {first}{self.direction()}, 1{self.limit()}"
        return f"SELECT {key} AS {alias}, {derived}, COUNT(*) FROM t{self.where()} {clauses}"

    def query(self) -> str:
        self.handles_nulls = self.rng.random() < 0.4
        kinds = [self.selection, self.selection, self.filtered, self.totals, self.groups, self.after_groups]
        sql = self.pick(*kinds, *kinds, self.distinct)
        return f"SET enableNullHandling=true; {sql}" if self.handles_nulls else sql
