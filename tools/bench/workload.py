"""The model shapes and the work that both sides are given."""

import random
from dataclasses import dataclass

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# By column of the table. A block of 32 quantized weights has a 16-bit scale.
BYTES_PER_WEIGHT = {"16-bit": 2, "Q8_0": 34 / 32, "Q4_0": 18 / 32}
# For each kind of work, the options that the targets take for granted.
STANDARD_SIZES: dict[str, dict[str, int | None]] = {
    "prefill": {"prefill_tokens": 512},
    "long": {"long_tokens": 4096, "steps": None},
    "one": {"stream_prompt_tokens": 8, "steps": None},
    "many": {"stream_prompt_tokens": 8, "streams": 16, "steps": None},
    "goodput": {"requests": 36, "rate": 1},
}

# Tokens per second in each phase that was timed.
Rates = dict[str, float]


@dataclass(frozen=True)
class Shape:
    """The sizes of a Llama model with tied embeddings."""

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
    def layer_weights(self) -> int:
        """Counts the weights in the matrices of all layers."""
        attention = 2 * self.hidden + 2 * self.kv_width
        return self.layers * self.hidden * (attention + 3 * self.mlp)

    @property
    def output_weights(self) -> int:
        return self.vocabulary * self.hidden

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
    """One run: a prefill, and then decode steps."""

    streams: int
    prompt_tokens: int
    steps: int
    phases: tuple[str, ...]  # which of "prefill" and "decode" are timed

    @property
    def tokens_per_stream(self) -> int:
        return self.prompt_tokens + self.steps

    def __str__(self) -> str:
        if self.steps == 0:
            return f"prefill of {self.prompt_tokens}"
        streams = "one stream" if self.streams == 1 else f"{self.streams} streams"
        return f"{streams} ({self.prompt_tokens} + {self.steps} tokens)"


WARM_UP = Work(streams=1, prompt_tokens=8, steps=1, phases=())


def fresh_tokens(count: int, vocabulary: int) -> list[int]:
    """Returns unseeded random token ids, so that no cache has seen them."""
    return random.choices(range(vocabulary), k=count)
