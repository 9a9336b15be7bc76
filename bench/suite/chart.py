"""The comparisons as a bar chart."""

import math
from collections.abc import Sequence
from html import escape

from suite.harness import Comparison

LEFT, WIDTH, ROW = 330, 900, 26
TICKS = (0.5, 1, 2, 5, 10, 20, 50)


def draw(results: Sequence[Comparison]) -> str:
    def x(ratio: float) -> float:
        share = math.log(min(max(ratio, TICKS[0]), TICKS[-1]) / TICKS[0]) / math.log(100)
        return round(LEFT + share * (WIDTH - LEFT - 50), 1)

    bottom = 34 + ROW * len(results)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 26}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{LEFT}" y="18">Times better than the best peer; | marks the target</text>',
    ]
    for tick in TICKS:
        parts.append(f'<path d="M{x(tick)} 30V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle">{tick:g}x</text>')
    for number, result in enumerate(results):
        y = 36 + ROW * number
        start, end = sorted((x(1), x(result.ratio)))
        colour = "#0072b2" if result.ratio >= result.target else "#d55e00"
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 13}" text-anchor="end">{escape(result.work)}</text>',
            f'<rect x="{start}" y="{y}" width="{end - start:.1f}" height="17" fill="{colour}"/>',
            f'<path d="M{x(result.target)} {y - 2}v21" stroke="#000" stroke-width="2"/>',
            f'<text x="{max(end, x(result.target)) + 6}" y="{y + 13}">{result.ratio:.1f}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
