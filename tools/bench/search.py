"""The search for a peer's best settings."""

import hashlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from peer import Peer, Settings, describe_settings
from results import Results
from workload import Rates, Shape, Work

log = logging.getLogger(__name__)

# A change must beat two trials of the best so far by this factor: noise must not
# talk us into a slow setting.
WINNING_FACTOR = 1.02
TRIAL_SECONDS = 2.0


@dataclass(frozen=True)
class Best:
    """The winning settings, and their rate if there was anything to try."""

    settings: Settings
    rate: float | None


@dataclass(frozen=True)
class Search:
    """Searches for one peer on one shape, and remembers in the results folder."""

    peer: Peer
    shape: Shape
    choices: Mapping[str, Sequence[Any]]
    results: Results

    def short(self, work: Work) -> dict[str, Best]:
        """Returns the best for work that times one phase."""
        return self._remembered(work, lambda: self._climb(work))

    def long(self, work: Work, prefill: Work, decode: Work) -> dict[str, Best]:
        """Returns the best for each phase, of the few that win on short work."""
        return self._remembered(work, lambda: self._pick(work, prefill, decode))

    def _remembered(
        self, work: Work, find: Callable[[], dict[str, Best]]
    ) -> dict[str, Best]:
        question = repr((self.peer.describe(), self.shape, work, self.choices))
        name = f"search-{hashlib.sha256(question.encode()).hexdigest()[:16]}"
        if saved := self.results.load(name):
            return {
                phase: Best(Settings(**best["settings"]), best["rate"])
                for phase, best in saved.items()
            }
        found = find()
        self.peer.unload()
        self.results.save(name, {phase: asdict(b) for phase, b in found.items()})
        return found

    def _climb(self, work: Work) -> dict[str, Best]:
        """Changes one setting at a time, and keeps each change that is faster."""
        (phase,) = work.phases
        best = Settings(**{name: values[0] for name, values in self.choices.items()})
        changes = [
            {name: value}
            for name, values in self.choices.items()
            for value in values[1:]
            if self.peer.has(name) and _matters(name, work)
        ]
        if not changes:
            return {phase: Best(best, None)}
        best_rate = self._trial(work, best)[phase]
        for change in changes:
            rival = replace(best, **change)
            rate = self._trial(work, rival)[phase]
            if rate < best_rate * WINNING_FACTOR:
                continue
            best_rate = self._trial(work, best)[phase]
            if rate >= best_rate * WINNING_FACTOR:
                best, best_rate = rival, rate
        return {phase: Best(best, best_rate)}

    def _pick(self, work: Work, prefill: Work, decode: Work) -> dict[str, Best]:
        """Tries flash attention anew: of all settings, it depends on the length."""
        first = self.short(prefill)["prefill"].settings
        rivals = [first]
        if self.peer.has("flash_attn"):
            rivals = [replace(first, flash_attn=v) for v in self.choices["flash_attn"]]
        second = self.short(decode)["decode"].settings
        second = replace(second, ubatch=first.ubatch)
        if second not in rivals:
            rivals.append(second)
        if len(rivals) == 1:
            return {phase: Best(first, None) for phase in work.phases}
        trials = {rival: self._trial(work, rival) for rival in rivals}
        return {
            phase: max(
                (Best(rival, rates[phase]) for rival, rates in trials.items()),
                key=lambda best: best.rate or 0,
            )
            for phase in work.phases
        }

    def _trial(self, work: Work, settings: Settings) -> Rates:
        deadline = time.monotonic() + TRIAL_SECONDS
        runs = [self.peer.measure(self.shape, work, settings)]
        while time.monotonic() < deadline:
            runs.append(self.peer.measure(self.shape, work, settings))
        rates = {phase: max(run[phase] for run in runs) for phase in work.phases}
        words = describe_settings(self.peer, settings)
        figures = " and ".join(f"{rate:.1f}" for rate in rates.values())
        log.info("  %s, %s, with %s: %s", self.peer.name, work, words, figures)
        return rates


def _matters(setting: str, work: Work) -> bool:
    if setting == "ubatch":
        return "prefill" in work.phases
    if setting == "kv_unified":
        return work.streams > 1
    return True
