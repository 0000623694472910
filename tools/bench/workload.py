"""The model shapes and the work that both sides are given."""

import random
from dataclasses import dataclass


class BenchError(Exception):
    """A run that gives no figure to trust. The message says why."""


@dataclass(frozen=True)
class Shape:
    """The sizes of a Llama model with tied embeddings and 16-bit weights."""

    name: str
    layers: int
    hidden: int
    mlp: int
    heads: int
    kv_heads: int
    vocabulary: int = 49_152
    positions: int = 8192
    rope_theta: float = 100_000.0
    norm_epsilon: float = 1e-5

    @property
    def kv_width(self) -> int:
        return self.hidden // self.heads * self.kv_heads

    @property
    def weight_bytes(self) -> int:
        attention = 2 * self.hidden + 2 * self.kv_width
        layer = self.hidden * (attention + 3 * self.mlp + 2)
        return 2 * (self.layers * layer + (self.vocabulary + 1) * self.hidden)

    @property
    def kv_bytes_per_token(self) -> int:
        return self.layers * 2 * self.kv_width * 2


# Like SmolLM2-135M, and like Llama 3.2 1B with SmolLM2's vocabulary.
SHAPES = {
    "small": Shape("small", layers=30, hidden=576, mlp=1536, heads=9, kv_heads=3),
    "1B": Shape("1B", layers=16, hidden=2048, mlp=8192, heads=32, kv_heads=8),
}


@dataclass(frozen=True)
class Work:
    """One timed run: a prefill if steps is 0, else decode steps after a prefill."""

    streams: int
    prompt_tokens: int
    steps: int

    @property
    def is_prefill(self) -> bool:
        return self.steps == 0

    @property
    def tokens_per_stream(self) -> int:
        return self.prompt_tokens + self.steps

    def __str__(self) -> str:
        if self.is_prefill:
            return f"prefill of {self.prompt_tokens}"
        streams = "one stream" if self.streams == 1 else f"{self.streams} streams"
        return f"{streams} ({self.prompt_tokens} + {self.steps} tokens)"


def fresh_tokens(count: int, vocabulary: int) -> list[int]:
    """Returns unseeded random token ids, so that no cache has seen them."""
    return random.choices(range(vocabulary), k=count)
