"""What the benchmark asks of a peer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from workload import Rates, Shape, Work

CONTEXT_PADDING_TOKENS = 256


@dataclass(frozen=True)
class Settings:
    """The llama.cpp settings that change its speed on a CPU, in its own words."""

    weights: str
    flash_attn: str
    repack: str
    ubatch: int
    mmap: str
    kv_unified: str
    merge_qkv: str


# The values to try for each field of Settings. The search starts from the first.
# Quantized weights have no choice of type.
CHOICES: Mapping[str, Sequence[Any]] = {
    "weights": ("f16", "bf16"),
    "flash_attn": ("on", "off"),
    "repack": ("on", "off"),
    "ubatch": (512, 256, 128),
    "mmap": ("off", "on"),
    "kv_unified": ("off", "on"),
    "merge_qkv": ("off", "on"),
}


class Peer(Protocol):
    """Another engine."""

    name: str

    def describe(self) -> str:
        """Names the build."""

    def has(self, setting: str) -> bool:
        """Says whether the build has a field of Settings."""

    def runs(self, column: str) -> bool:
        """Says whether it has the weights of a column of the table."""

    def measure(self, shape: Shape, work: Work, settings: Settings) -> Rates:
        """Runs work once, on fresh tokens."""

    def unload(self) -> None:
        """Frees the model that the last run left in memory."""


def describe_settings(peer: Peer, settings: Settings) -> str:
    return ", ".join(f"{k} {v}" for k, v in vars(settings).items() if peer.has(k))


def context_tokens(work: Work) -> int:
    """Returns a context size that still fits once it is split among the streams."""
    pads = work.tokens_per_stream // CONTEXT_PADDING_TOKENS + 1
    return work.streams * pads * CONTEXT_PADDING_TOKENS
