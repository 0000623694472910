"""The rows of the table, and what it takes to pass."""

from dataclasses import dataclass
from statistics import median

from results import Cell

PASSING_SHARE = 0.8
PAIRS = 5
CLOSE_MARGIN = 0.10
CLOSE_PAIRS = 10


@dataclass(frozen=True)
class Row:
    """Targets are times the fastest peer, with 16-bit and with quantized weights."""

    title: str
    targets: dict[str, tuple[float, float]]  # by shape


ROWS = {
    "prefill": Row("Prefill of 512", {"small": (1.3, 1.15), "1B": (1.3, 1.15)}),
    "long-prefill": Row("Prefill of 4,096", {"small": (1.5, 1.3), "1B": (1.5, 1.3)}),
    "one": Row("One stream", {"small": (1.25, 1.2), "1B": (1.0, 1.0)}),
    "long-decode": Row(
        "One stream after 4,096", {"small": (1.5, 1.5), "1B": (1.0, 1.0)}
    ),
    "many": Row("16 streams", {"small": (2.0, 1.5), "1B": (2.0, 1.5)}),
    "goodput": Row("Goodput, mixed workload", {"small": (2.0, 2.0)}),
}


def target(cell: Cell) -> float:
    return ROWS[cell.row].targets[cell.shape][cell.column != "16-bit"]


def _margins(cell: Cell) -> tuple[float, float]:
    """Returns how far the ratio, and the share of the limit, are above passing."""
    share = median(cell.shares) if cell.shares else 0
    return median(cell.ratios) / target(cell) - 1, share / PASSING_SHARE - 1


def is_open(cell: Cell) -> bool:
    """Says whether the cell is too close to call from so few pairs."""
    return abs(max(_margins(cell))) < CLOSE_MARGIN and len(cell.baton) < CLOSE_PAIRS


def needs_another_pair(cell: Cell, pairs: int | None) -> bool:
    return len(cell.baton) < (pairs or PAIRS) or pairs is None and is_open(cell)


def verdict(cell: Cell) -> str:
    if not cell.is_standard:
        return "not judged: other sizes"
    by_ratio, by_share = _margins(cell)
    word = "pass" if by_ratio >= 0 else "pass by limit" if by_share >= 0 else "miss"
    return f"{word}?" if is_open(cell) else word
