"""The folder in which cells and the peers' best settings gather from run to run."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from servers import MeasureError

VERSION = 1


@dataclass(frozen=True)
class Cell:
    """One cell of the table. The lists have a figure for each round of turns."""

    shape: str
    column: str
    row: str
    work: str
    is_standard: bool  # the sizes are those that the target speaks of
    baton_build: str
    settings: dict[str, str] = field(default_factory=dict)  # by side
    baton: list[float] = field(default_factory=list)
    peers: dict[str, list[float]] = field(default_factory=dict)
    # Peers so far behind that they got no more turns, and their rate.
    outpaced: dict[str, float] = field(default_factory=dict)
    limits: list[float] = field(default_factory=list)
    machine: list[list[float]] = field(default_factory=list)  # the fields of Limits

    @property
    def fastest_peer(self) -> str:
        return max(self.peers, key=lambda name: median(self.peers[name]))

    @property
    def ratios(self) -> list[float]:
        """Compares within each round, which cancels the machine's slow drifts."""
        pairs = zip(self.baton, self.peers[self.fastest_peer], strict=True)
        return [b / p if p else float("inf") if b else 1.0 for b, p in pairs]

    @property
    def shares(self) -> list[float]:
        """Is empty for goodput, which has no limit."""
        return [b / limit for b, limit in zip(self.baton, self.limits, strict=False)]


class Results:
    """A folder that belongs to one CPU and one number of threads."""

    def __init__(self, folder: Path, machine: str) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        mine = {"version": VERSION, "machine": machine}
        theirs = self.load("folder") or mine
        if theirs != mine:
            raise MeasureError(
                f"--results: {folder} holds {theirs}, not {mine}: name another folder"
            )
        self.save("folder", mine)

    def load(self, name: str) -> Any:
        """Returns what was saved under name, or None."""
        path = self.folder / f"{name}.json"
        try:
            return json.loads(path.read_text())
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise MeasureError(f"{path} is damaged ({error}): delete it") from error

    def save(self, name: str, value: object) -> None:
        """Replaces the file at once, so that an interrupted run leaves it whole."""
        partial = self.folder / f"{name}.partial"
        partial.write_text(json.dumps(value, indent=1))
        partial.replace(self.folder / f"{name}.json")

    def put(self, cell: Cell) -> None:
        """Takes the place of an earlier measurement of the same cell."""
        self.save(f"cell-{cell.shape}-{cell.column}-{cell.row}", asdict(cell))

    def cells(self) -> list[Cell]:
        paths = sorted(self.folder.glob("cell-*.json"))
        return [Cell(**self.load(path.stem)) for path in paths]
