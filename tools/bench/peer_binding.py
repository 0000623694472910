"""The llama.cpp that llama-cpp-python compiled, driven through its C API.

The calls are those of llama-batched-bench. Batches are filled before the clock
starts, and the next token is random: llama.cpp is not charged for sampling.
"""

import logging
import re
import time
from pathlib import Path
from typing import Any

import gguf_file
import host
import llama_cpp
from peer import Settings, context_tokens
from servers import MeasureError
from workload import WARM_UP, Rates, Shape, Work, fresh_tokens

# llama.cpp's name for each kernel set, by the CPU flag that makes it possible.
KERNELS_BY_FLAG = {
    "avx2": "AVX2",
    "fma": "FMA",
    "f16c": "F16C",
    "avx512f": "AVX512",
    "avx512_bf16": "AVX512_BF16",
    "asimd": "NEON",
}


class Binding:
    """A Peer inside this process. Its threads sleep between runs."""

    name = "llama.cpp"

    def __init__(self, threads: int, cache: Path) -> None:
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        llama_cpp.llama_backend_init()
        info = llama_cpp.llama_print_system_info().decode()
        self._kernels: list[str] = re.findall(r"(\w+) = 1\b", info)
        _require_native(self._kernels)
        self._threads = threads
        self._cache = cache
        self._loaded: tuple[Shape, Work, Settings] | None = None
        self._model: Any = None
        self._context: Any = None

    def describe(self) -> str:
        return f"llama-cpp-python {llama_cpp.__version__} ({', '.join(self._kernels)})"

    def has(self, setting: str) -> bool:
        return setting != "merge_qkv"

    def runs(self, column: str) -> bool:
        return True

    def measure(self, shape: Shape, work: Work, settings: Settings) -> Rates:
        if self._loaded != (shape, work, settings):
            self.unload()
            self._load_model(shape, settings)
            self._make_context(work, settings)
            self._loaded = (shape, work, settings)
            self._run(shape, WARM_UP)
        return self._run(shape, work)

    def unload(self) -> None:
        if self._context:
            llama_cpp.llama_free(self._context)
        if self._model:
            llama_cpp.llama_model_free(self._model)
        self._loaded = self._model = self._context = None

    def _load_model(self, shape: Shape, settings: Settings) -> None:
        path = gguf_file.ensure(shape, settings.weights, self._cache)
        params = llama_cpp.llama_model_default_params()
        params.n_gpu_layers = 0
        params.use_extra_bufts = settings.repack == "on"
        params.load_mode = (
            llama_cpp.LLAMA_LOAD_MODE_MMAP
            if settings.mmap == "on"
            else llama_cpp.LLAMA_LOAD_MODE_NONE
        )
        self._model = llama_cpp.llama_model_load_from_file(bytes(path), params)
        if not self._model:
            raise MeasureError(f"llama.cpp cannot load {path}: delete it and run again")

    def _make_context(self, work: Work, settings: Settings) -> None:
        params = llama_cpp.llama_context_default_params()
        params.n_ctx = params.n_batch = context_tokens(work)
        params.n_ubatch = settings.ubatch
        params.n_seq_max = work.streams
        params.n_threads = params.n_threads_batch = self._threads
        params.flash_attn_type = (
            llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
            if settings.flash_attn == "on"
            else llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        params.kv_unified = settings.kv_unified == "on"
        params.offload_kqv = params.op_offload = False
        self._context = llama_cpp.llama_init_from_model(self._model, params)
        if not self._context:
            raise MeasureError(f"llama.cpp refuses {work} with {settings}")

    def _run(self, shape: Shape, work: Work) -> Rates:
        memory = llama_cpp.llama_get_memory(self._context)
        llama_cpp.llama_memory_clear(memory, False)
        if llama_cpp.llama_memory_seq_pos_max(memory, 0) != -1:
            raise MeasureError("llama.cpp kept tokens from the run before")
        prompts = _batch(shape, work.streams, range(work.prompt_tokens))
        steps = [
            _batch(shape, work.streams, range(position, position + 1))
            for position in range(work.prompt_tokens, work.tokens_per_stream)
        ]
        try:
            seconds = {
                "prefill": self._decode([prompts]),
                "decode": self._decode(steps),
            }
            tokens = {"prefill": work.prompt_tokens, "decode": work.steps}
            return {p: work.streams * tokens[p] / seconds[p] for p in work.phases}
        finally:
            for batch in [prompts, *steps]:
                llama_cpp.llama_batch_free(batch)

    def _decode(self, batches: list[Any]) -> float:
        start = time.perf_counter()
        for batch in batches:
            if status := llama_cpp.llama_decode(self._context, batch):
                raise MeasureError(f"llama_decode failed with status {status}")
            llama_cpp.llama_synchronize(self._context)
        return time.perf_counter() - start


def _batch(shape: Shape, streams: int, positions: range) -> Any:
    """Returns fresh tokens at positions for each stream, with logits for the last."""
    tokens = fresh_tokens(streams * len(positions), shape.vocabulary)
    batch = llama_cpp.llama_batch_init(len(tokens), 0, 1)
    batch.n_tokens = len(tokens)
    for row, token in enumerate(tokens):
        stream, offset = divmod(row, len(positions))
        batch.token[row] = token
        batch.pos[row] = positions[offset]
        batch.n_seq_id[row] = 1
        batch.seq_id[row][0] = stream
        batch.logits[row] = offset == len(positions) - 1
    return batch


def _require_native(kernels: list[str]) -> None:
    flags = host.cpu_flags()
    wanted = [name for flag, name in KERNELS_BY_FLAG.items() if flag in flags]
    if missing := [name for name in [*wanted, "LLAMAFILE"] if name not in kernels]:
        raise MeasureError(
            f"llama-cpp-python was built without {', '.join(missing)}, so it is no "
            "fair peer on this CPU: reinstall tools/bench/requirements.txt with "
            "pip's --force-reinstall and --no-cache-dir"
        )
