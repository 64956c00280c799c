"""Counts the outcomes, and groups the failures by their likely causes."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from routes import Settings

# `unjudged` is a query that DuckDB fails, or answers in two ways.
VERDICTS = ["right", "wrong", "panicked", "refused", "unjudged"]
MAX_REFUSED_SHARE = 0.02


@dataclass(frozen=True)
class Outcome:
    number: int
    sql: str
    settings: Settings
    features: frozenset[str]
    verdict: str
    detail: str
    has_rows: bool

    def __str__(self) -> str:
        return f"query {self.number} ({', '.join(self.settings.features)})\n    {self.sql}\n    {self.detail[:400]}"


def by_message(failures: list[Outcome]) -> dict[str, list[Outcome]]:
    groups = defaultdict(list)
    for failure in failures:
        # Names and numbers vary between the queries of one cause.
        message = re.sub(
            r"""\b[tw]\d+\.\w+|"[^"]*"|'[^']*'|(?<=field )\w+$|\d+""", "_", " ".join(failure.detail.split())
        )
        groups[re.split(r"[({\[]", message)[0][:140]].append(failure)
    return groups


def by_feature(failures: list[Outcome], outcomes: list[Outcome]) -> dict[str, list[Outcome]]:
    """Takes out, again and again, the failures that have the feature whose queries fail most often."""
    uses = Counter(feature for outcome in outcomes for feature in outcome.features)
    groups = {}
    while failures:
        failed = Counter(feature for failure in failures for feature in sorted(failure.features))
        worst = max(failed, key=lambda feature: failed[feature] / uses[feature])
        groups[f"{worst} (in {uses[worst]} queries)"] = [failure for failure in failures if worst in failure.features]
        failures = [failure for failure in failures if worst not in failure.features]
    return groups


def print_failures(outcomes: list[Outcome], examples: int) -> None:
    for verdict in reversed(VERDICTS[1:]):
        failures = [outcome for outcome in outcomes if outcome.verdict == verdict]
        groups = by_feature(failures, outcomes) if verdict == "wrong" else by_message(failures)
        for cause, group in sorted(groups.items(), key=lambda item: -len(item[1])):
            print(f"\n{len(group)} {verdict}: {cause}")
            for outcome in sorted(group, key=lambda outcome: len(outcome.sql))[:examples]:
                print(f"  {outcome}")


def print_counts(outcomes: list[Outcome]) -> None:
    routes = sorted({outcome.settings.route for outcome in outcomes})
    print(f"\n{'':10}" + "".join(f"{verdict:>10}" for verdict in VERDICTS))
    for route in [*routes, "all"]:
        counts = Counter(outcome.verdict for outcome in outcomes if route in [outcome.settings.route, "all"])
        print(f"{route:10}" + "".join(f"{counts[verdict]:10}" for verdict in VERDICTS))
    refused = sum(outcome.verdict == "refused" for outcome in outcomes) / len(outcomes)
    with_rows = sum(outcome.has_rows for outcome in outcomes) / len(outcomes)
    print(f"{refused:.2%} were refused, and {with_rows:.0%} have rows.")


def has_passed(outcomes: list[Outcome]) -> bool:
    counts = Counter(outcome.verdict for outcome in outcomes)
    # A judge that fails on most queries must not pass them.
    is_answered = max(counts["refused"], counts["unjudged"]) <= MAX_REFUSED_SHARE * len(outcomes)
    return is_answered and counts["wrong"] == counts["panicked"] == 0
