"""What the benchmark asks of llama.cpp, and the search for its best settings."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from workload import Shape, Work

log = logging.getLogger(__name__)

# A change must beat two trials of the best so far by this factor: noise must not
# talk us into a slow setting.
WINNING_FACTOR = 1.02
TRIAL_SECONDS = 2.0
CONTEXT_PADDING_TOKENS = 256


@dataclass(frozen=True)
class Settings:
    """The llama.cpp settings that change its speed on a CPU, in its own words."""

    weights: str
    flash_attn: str
    ubatch: int
    mmap: str
    kv_unified: str

    def __str__(self) -> str:
        return (
            f"{self.weights.upper()}, flash attention {self.flash_attn}, "
            f"ubatch {self.ubatch}, mmap {self.mmap}, unified KV {self.kv_unified}"
        )


# The values to try for each field of Settings. The search starts from the first.
CHOICES: Mapping[str, Sequence[Any]] = {
    "weights": ("f16", "bf16"),
    "flash_attn": ("on", "off"),
    "ubatch": (512, 256, 128),
    "mmap": ("off", "on"),
    "kv_unified": ("off", "on"),
}


class Peer(Protocol):
    """A build of llama.cpp."""

    def describe(self) -> str:
        """Names the build."""

    def measure(self, shape: Shape, work: Work, settings: Settings) -> float:
        """Runs work once, on fresh tokens, and returns tokens per second."""

    def unload(self) -> None:
        """Frees the model that the last run left in memory."""


def context_tokens(work: Work) -> int:
    """Returns a context size that still fits once it is split among the streams."""
    pads = work.tokens_per_stream // CONTEXT_PADDING_TOKENS + 1
    return work.streams * pads * CONTEXT_PADDING_TOKENS


def calibrate(
    peer: Peer, shape: Shape, work: Work, choices: Mapping[str, Sequence[Any]]
) -> Settings:
    """Changes one setting at a time, and keeps each change that is faster."""
    best = Settings(**{name: values[0] for name, values in choices.items()})
    changes = [
        {name: value}
        for name, values in choices.items()
        for value in values[1:]
        if _matters(name, work)
    ]
    if not changes:
        return best
    best_rate = _trial(peer, shape, work, best)
    for change in changes:
        rival = replace(best, **change)
        rate = _trial(peer, shape, work, rival)
        if rate < best_rate * WINNING_FACTOR:
            continue
        best_rate = _trial(peer, shape, work, best)
        if rate >= best_rate * WINNING_FACTOR:
            best, best_rate = rival, rate
    return best


def _matters(setting: str, work: Work) -> bool:
    if setting == "ubatch":
        return work.is_prefill
    if setting == "kv_unified":
        return work.streams > 1
    return True


def _trial(peer: Peer, shape: Shape, work: Work, settings: Settings) -> float:
    deadline = time.monotonic() + TRIAL_SECONDS
    rate = peer.measure(shape, work, settings)
    while time.monotonic() < deadline:
        rate = max(rate, peer.measure(shape, work, settings))
    log.info("  llama.cpp with %s: %.1f", settings, rate)
    return rate
