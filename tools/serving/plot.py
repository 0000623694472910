"""Draws inter-token latency against TTFT, and goodput, as one SVG."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT = 900, 420
LEFT, RIGHT, TOP, BOTTOM = 70, 560, 64, 364
BARS_LEFT, BARS_WIDTH = 620, 220
COLOURS = ("#d55e00", "#56b4e9", "#0072b2", "#6a3d9a", "#009e73")


@dataclass(frozen=True)
class Point:
    """One server's figures."""

    name: str
    ttft_ms: float
    itl_ms: float
    longest_gap_ms: float
    goodput: float


def draw(points: Sequence[Point]) -> str:
    """Returns the SVG. The bars' labels are the key to the colours."""
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
        'font-family="system-ui, sans-serif" font-size="13" fill="#222">'
    )
    paper = f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>'
    return "\n".join([opening, paper, *_scatter(points), *_bars(points), "</svg>\n"])


def _round_numbers(low: float, high: float) -> list[float]:
    """Returns the run of 1, 2, 5, 10, ... that just encloses low and high."""
    ladder = [step * 10.0**power for power in range(-3, 9) for step in (1, 2, 5)]
    first = max(n for n in ladder if n < low)
    return [n for n in ladder if first <= n <= min(m for m in ladder if m > high)]


def _scatter(points: Sequence[Point]) -> Iterator[str]:
    slowest = max(p.ttft_ms for p in points)
    step = _round_numbers(slowest / 7, slowest / 7)[-1]
    columns = int(slowest * 1.05 / step) + 1
    rows = _round_numbers(
        min(p.itl_ms for p in points), max(p.longest_gap_ms for p in points)
    )

    def x(ms: float) -> float:
        return LEFT + (RIGHT - LEFT) * ms / (step * columns)

    def y(ms: float) -> float:
        share = math.log(ms / rows[0]) / math.log(rows[-1] / rows[0])
        return BOTTOM - (BOTTOM - TOP) * share

    yield _title(LEFT, "Inter-token latency (ms)")
    yield _text(
        LEFT, 46, "Dot: p99. Ring: longest gap. Lower and further left is better."
    )
    yield _text(
        (LEFT + RIGHT) / 2, BOTTOM + 42, "Time to first token, p99 (s)", "middle"
    )
    for ms in rows:
        yield _line(LEFT, y(ms), RIGHT, y(ms), "#e4e4e4")
        yield _text(LEFT - 8, y(ms) + 4, f"{ms:,g}", "end")
    for ms in (step * column for column in range(columns + 1)):
        yield _line(x(ms), TOP, x(ms), BOTTOM, "#e4e4e4")
        yield _text(x(ms), BOTTOM + 20, f"{ms / 1000:g}", "middle")
    for p, colour in zip(points, COLOURS, strict=False):
        across, dot, ring = x(p.ttft_ms), y(p.itl_ms), y(p.longest_gap_ms)
        yield _line(across, dot, across, ring, colour)
        for down, radius, fill in ((ring, 4, "#fff"), (dot, 7, colour)):
            yield (
                f'<circle cx="{across:.1f}" cy="{down:.1f}" r="{radius}" '
                f'fill="{fill}" stroke="{colour}" stroke-width="1.5"/>'
            )


def _bars(points: Sequence[Point]) -> Iterator[str]:
    yield _title(BARS_LEFT, "Goodput (requests/s)")
    yield _text(BARS_LEFT, 46, "Longer is better.")
    best = max(p.goodput for p in points) or 1
    for i, (p, colour) in enumerate(zip(points, COLOURS, strict=False)):
        top = TOP + 26 + i * (BOTTOM - TOP) / len(COLOURS)
        width = max(3, BARS_WIDTH * p.goodput / best)
        yield _text(BARS_LEFT, top - 7, p.name)
        yield (
            f'<rect x="{BARS_LEFT}" y="{top:.1f}" width="{width:.1f}" height="20" '
            f'rx="2" fill="{colour}"/>'
        )
        yield _text(BARS_LEFT + width + 8, top + 15, f"{p.goodput:.2f}")


def _title(x: float, text: str) -> str:
    return f'<text x="{x}" y="26" font-size="15" font-weight="600">{text}</text>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"/>'
