"""Statistics of paired runs, and Markdown tables."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from statistics import median


def median_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """Returns the median and its 95% interval by the sign test, which needs 6 values."""
    n = len(values)
    tails = accumulate(math.comb(n, k) / 2**n for k in range(n + 1))
    rank = sum(tail <= 0.025 for tail in tails)
    bounds = [-math.inf, *sorted(values), math.inf]
    return median(values), bounds[rank], bounds[-1 - rank]


def verdict(low: float, high: float, limit: float) -> str:
    """Says where an interval lies against an upper limit."""
    if high <= limit:
        return "met"
    return "missed" if low > limit else "not decided: the limit is inside the interval"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a Markdown table."""
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
