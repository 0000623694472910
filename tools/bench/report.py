"""The results, and the Markdown tables that show them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median

from peer import Settings
from workload import Shape, Work

MB = 1_000_000
MEMORY_ALLOWANCE_BYTES = 200 * MB


@dataclass(frozen=True)
class Comparison:
    """Both sides' tokens per second on one piece of work, pair by pair."""

    shape: Shape
    work: Work
    settings: Settings
    baton: list[float] = field(default_factory=list)
    peer: list[float] = field(default_factory=list)

    @property
    def ratios(self) -> list[float]:
        """Compares within each pair, which cancels the machine's slow drifts."""
        return [b / p for b, p in zip(self.baton, self.peer, strict=True)]


@dataclass(frozen=True)
class Footprint:
    """What a worker took to start, and the most memory that it held."""

    model: str
    ready_seconds: list[float]
    peak_bytes: int | None
    weight_bytes: int
    kv_bytes: int


def speed_table(comparisons: Iterable[Comparison]) -> str:
    """Returns the table of tokens per second."""
    head = ["Shape", "Work", "Baton", "llama.cpp", "Ratio", "Pairs"]
    rows = (
        [
            c.shape.name,
            str(c.work),
            _spread(c.baton, 1),
            _spread(c.peer, 1),
            _spread(c.ratios, 2),
            str(len(c.ratios)),
            str(c.settings),
        ]
        for c in comparisons
    )
    return _table([*head, "llama.cpp settings"], rows)


def footprint_table(footprints: Iterable[Footprint]) -> str:
    """Returns the table of start-up times and peak memory."""
    head = ["Model", "Ready, s", "Peak memory, MB", "Weights + used KV + 200, MB"]
    return _table([*head, "Within it"], map(_footprint_row, footprints))


def _footprint_row(f: Footprint) -> list[str]:
    parts = (f.weight_bytes, f.kv_bytes, MEMORY_ALLOWANCE_BYTES)
    terms = " + ".join(f"{part / MB:.0f}" for part in parts)
    peak, within = "not measured", ""
    if f.peak_bytes is not None:
        peak = f"{f.peak_bytes / MB:.0f}"
        within = "yes" if f.peak_bytes <= sum(parts) else "no"
    limit = f"{terms} = {sum(parts) / MB:.0f}"
    return [f.model, _spread(f.ready_seconds, 2), peak, limit, within]


def _spread(values: Sequence[float], digits: int) -> str:
    middle = f"{median(values):.{digits}f}"
    if len(values) == 1:
        return middle
    return f"{middle} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
