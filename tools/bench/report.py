"""The Markdown tables that show the results."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

import targets
from figures import table
from results import Cell
from workload import BYTES_PER_WEIGHT, SHAPES

MB = 1_000_000
MEMORY_ALLOWANCE_BYTES = 200 * MB


@dataclass(frozen=True)
class Footprint:
    """What a worker took to start, and the most memory that it held."""

    model: str
    ready_seconds: list[float]
    peak_bytes: int | None
    weight_bytes: int
    kv_bytes: int


def speed_tables(cells: list[Cell]) -> str:
    """Returns the table of ratios and verdicts, and then the figures behind it."""
    order = [list(SHAPES), list(targets.ROWS), list(BYTES_PER_WEIGHT)]
    cells = sorted(
        cells, key=lambda c: list(map(list.index, order, (c.shape, c.row, c.column)))
    )
    key = (
        "A cell gives Baton's speed in times the fastest peer's / the target, and its "
        f"share of the machine's limit. It also passes at {targets.PASSING_SHARE:.0%} "
        f"of that. A question mark is a margin under {targets.CLOSE_MARGIN:.0%} from "
        f"fewer than {targets.CLOSE_PAIRS} pairs."
    )
    units = "Tokens per second: median (lowest to highest)."
    parts = [_facts(cells), key, _verdicts(cells), units, _figures(cells)]
    return "\n\n".join(parts)


def _facts(cells: list[Cell]) -> str:
    builds = sorted({cell.baton_build for cell in cells})
    lines = [f"- Baton: {build}" for build in builds]
    if probes := [probe for cell in cells for probe in cell.machine]:
        probes = [(probe + probe)[:5] for probe in probes]  # four: 16 bits as float32
        floats, bytes_, nibbles, memory, halves = (
            _spread([value / 1e9 for value in values], 0)
            for values in zip(*probes, strict=True)
        )
        lines.append(
            f"- Limits: {floats} GFLOP/s; {halves} GOP/s on 16-bit weights, {bytes_} "
            f"on 8-bit and {nibbles} on 4-bit ones; memory reads {memory} GB/s"
        )
    return "\n".join(lines)


def _verdicts(cells: list[Cell]) -> str:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for cell in cells:
        share = f", {median(cell.shares):.0%}" if cell.shares else ""
        rows.setdefault((cell.shape, targets.ROWS[cell.row].title), {})[cell.column] = (
            f"**{_number(median(cell.ratios), 2)}** / {targets.target(cell):g}{share}: "
            f"{targets.verdict(cell)}"
        )
    return table(
        ["Shape", "Work", *BYTES_PER_WEIGHT],
        ([*k, *(row.get(c, "") for c in BYTES_PER_WEIGHT)] for k, row in rows.items()),
    )


def _figures(cells: list[Cell]) -> str:
    peers = sorted({name for c in cells for name in (*c.peers, *c.outpaced)})
    head = ["Shape", "Weights", "Work", "Baton", *peers, "Limit", "Ratio", "Pairs"]
    return table([*head, "Settings"], (_figure_row(cell, peers) for cell in cells))


def _figure_row(cell: Cell, peers: list[str]) -> list[str]:
    digits = 2 if cell.row == "goodput" else 1
    theirs = {name: _spread(rates, digits) for name, rates in cell.peers.items()}
    theirs |= {
        name: f"{rate:.1f}, then dropped" for name, rate in cell.outpaced.items()
    }
    phase = cell.row.partition("-")[2]
    sides = ("Baton", cell.fastest_peer)
    return [
        cell.shape,
        cell.column,
        f"{phase} of {cell.work}" if phase else cell.work,
        _spread(cell.baton, digits),
        *(theirs.get(name, "") for name in peers),
        _spread(cell.limits, digits) if cell.limits else "",
        _spread(cell.ratios, 2),
        str(len(cell.baton)),
        "; ".join(f"{side}: {cell.settings[side]}" for side in sides),
    ]


def footprint_table(footprints: Iterable[Footprint]) -> str:
    """Returns the table of start-up times and peak memory."""
    head = ["Model", "Ready, s", "Peak memory, MB", "Weights + used KV + 200, MB"]
    return table([*head, "Within it"], map(_footprint_row, footprints))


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
    middle = _number(median(values), digits)
    if len(values) == 1:
        return middle
    return (
        f"{middle} ({_number(min(values), digits)} to {_number(max(values), digits)})"
    )


def _number(value: float, digits: int) -> str:
    return "∞" if math.isinf(value) else f"{value:.{digits}f}"
