"""Random-weight GGUF files for all sides, written once and then reused."""

import logging
import os
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from workload import Shape

log = logging.getLogger(__name__)

WEIGHT_DEVIATION = 0.02


def ensure(shape: Shape, weights: str, folder: Path) -> Path:
    """Returns the file for shape with every matrix of one type, such as "q4_0"."""
    sizes = (shape.layers, shape.hidden, shape.mlp, shape.heads, shape.kv_heads)
    path = folder / f"{'-'.join(map(str, sizes))}-{shape.vocabulary}-{weights}.gguf"
    if path.exists():
        return path
    log.info("writing %s", path)
    folder.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    try:
        _write(partial, shape, gguf.GGMLQuantizationType[weights.upper()])
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


def _write(path: Path, shape: Shape, kind: gguf.GGMLQuantizationType) -> None:
    # The spill file keeps one tensor in memory at a time.
    writer = gguf.GGUFWriter(path, "llama", use_temp_file=True)
    _describe(writer, shape)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind.name}"])
    rng = np.random.default_rng(0)
    for name, size in _tensor_sizes(shape).items():
        if len(size) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))
        else:
            values: NDArray[Any] = rng.standard_normal(size, np.float32)
            values = gguf.quantize(values * np.float32(WEIGHT_DEVIATION), kind)
            writer.add_tensor(f"{name}.weight", values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_name(shape.name)
    writer.add_block_count(shape.layers)
    writer.add_context_length(shape.positions)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.mlp)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(shape.norm_epsilon)
    writer.add_rope_freq_base(shape.rope_theta)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("no_vocab")


def _tensor_sizes(shape: Shape) -> dict[str, tuple[int, ...]]:
    hidden = shape.hidden
    layer = {
        "attn_norm": (hidden,),
        "attn_q": (hidden, hidden),
        "attn_k": (shape.kv_width, hidden),
        "attn_v": (shape.kv_width, hidden),
        "attn_output": (hidden, hidden),
        "ffn_norm": (hidden,),
        "ffn_gate": (shape.mlp, hidden),
        "ffn_up": (shape.mlp, hidden),
        "ffn_down": (hidden, shape.mlp),
    }
    # Without an output tensor, llama.cpp ties the embeddings.
    sizes = {"token_embd": (shape.vocabulary, hidden), "output_norm": (hidden,)}
    for i in range(shape.layers):
        sizes |= {f"blk.{i}.{name}": size for name, size in layer.items()}
    return sizes
