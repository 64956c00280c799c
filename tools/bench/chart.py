"""Draws each query's speed-up over its best peer as SVG, from the files that `compare --json` wrote.

Usage: python3 chart.py lineitem.json logs.json > speed-up.svg
"""

import json
import math
import sys
from html import escape
from pathlib import Path

LEFT, PER_DOUBLING, ROW, TARGET = 330, 55, 15, 4
TICKS = [0.5, 1, 2, 4, 8, 16, 32]


def position(speed_up: float) -> float:
    return LEFT + PER_DOUBLING * math.log2(min(max(speed_up, TICKS[0]), TICKS[-1]) / TICKS[0])


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def main() -> None:
    bars, y = [], 44
    for file in map(Path, sys.argv[1:]):
        run = json.loads(file.read_text())
        ratios = [peer / ours for peer, ours in zip(run["ms"]["best peer"], run["ms"]["ours"], strict=True)]
        y += ROW
        bars.append(text(8, y, file.stem, 'font-weight="bold"'))
        for ratio, name in sorted(zip(ratios, run["queries"], strict=True), reverse=True):
            y += ROW
            start, end = sorted([position(1), position(ratio)])
            colour = "#1b7f5c" if ratio >= TARGET else "#8a94a0"
            bars.append(text(LEFT - 8, y, name, 'text-anchor="end"'))
            bars.append(f'<rect x="{start:.0f}" y="{y - 10}" width="{end - start:.0f}" height="11" fill="{colour}"/>')
            bars.append(text(end + 4, y, f"{ratio:.1f}x"))
        y += ROW // 2
    size = f'width="{position(TICKS[-1]) + 60:.0f}" height="{y + 8}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">')
    print(f'<rect {size} fill="white"/>')
    print(text(8, 18, "Speed-up over each query's best peer (* held out from tuning)", 'font-size="14"'))
    for tick in TICKS:
        print(f'<path d="M{position(tick):.0f} 46V{y}" stroke="{"#1b7f5c" if tick == TARGET else "#e0e3e7"}"/>')
        print(text(position(tick), 40, f"{tick}x", 'text-anchor="middle"'))
    print(*bars, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
