"""Converts a Hugging Face folder to GGUF with the gguf package, in llama.cpp's manner.

It covers the architectures that Baton runs, and needs neither torch nor transformers.
As a command it writes only the tokenizer: gguf_convert.py FOLDER PRE OUT, where PRE
is the pre-tokenizer's name, or "spm" for SentencePiece.
"""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def convert(
    folder: Path,
    out: Path,
    type_of: Callable[[str], Type],
    pre: str | None,
    tensors_per_part: int = 0,
) -> None:
    """Writes the model, with each matrix in the type that type_of gives its name."""
    config = _read_json(folder / "config.json")
    writer = gguf.GGUFWriter(
        out, config["model_type"], split_max_tensors=tensors_per_part
    )
    if config["model_type"] == "gpt2":
        _describe_gpt2(writer, config)
    else:
        _describe_llama(writer, config)
    if pre is None:
        writer.add_tokenizer_model("no_vocab")
    else:
        _add_tokenizer(writer, folder, pre)
    for name, values in _converted_tensors(folder, config):
        kind = type_of(name) if values.ndim == 2 else Type.F32
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    _finish(writer)


def _finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read_json(path: Path) -> Any:
    return json.loads(path.read_text()) if path.exists() else {}


def _describe_gpt2(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])


def _describe_llama(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    rope = _rope(config)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope.get("rope_type") == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])


def _head_size(config: dict[str, Any]) -> int:
    usual = config["hidden_size"] // config["num_attention_heads"]
    return int(config.get("head_dim") or usual)


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    scaling = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return {"rope_theta": config.get("rope_theta", 10000.0), **scaling}


def _rope_divisors(config: dict[str, Any]) -> Floats:
    rope, size = _rope(config), _head_size(config)
    frequencies = rope["rope_theta"] ** -(np.arange(0, size, 2) / size)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)


def _converted_tensors(
    folder: Path, config: dict[str, Any]
) -> Iterator[tuple[str, Floats]]:
    kind = config["model_type"]
    layers = config.get("n_layer") or config["num_hidden_layers"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], layers)
    if _rope(config).get("rope_type") == "llama3":
        yield "rope_freqs.weight", _rope_divisors(config)
    for stored, values in _stored_tensors(folder):
        name = names.get_name(stored, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise ValueError(f"GGUF has no name for {stored}")
        if kind == "gpt2" and name.startswith("blk."):
            values = values.T
        elif kind == "llama" and name.split(".")[-2] in ("attn_q", "attn_k"):
            # The two values that rotate together become neighbours.
            halves = values.reshape(-1, 2, _head_size(config) // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        yield name, np.ascontiguousarray(values)


def _stored_tensors(folder: Path) -> Iterator[tuple[str, Floats]]:
    for path in sorted(folder.glob("*.safetensors")):
        raw = np.memmap(path, np.uint8, "r")
        start = 8 + int(raw[:8].view("<u8")[0])
        header = json.loads(raw[8:start].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            begin, end = entry["data_offsets"]
            data = np.array(raw[start + begin : start + end])
            values = gguf.dequantize(data, Type[entry["dtype"]])
            yield name, values.reshape(entry["shape"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, pre: str) -> None:
    file = _read_json(folder / "tokenizer.json")
    by_id = {
        number: (text, gguf.TokenType.NORMAL)
        for text, number in file["model"]["vocab"].items()
    }
    if pre == "spm":
        for byte in range(256):
            text = f"<0x{byte:02X}>"
            by_id[file["model"]["vocab"][text]] = (text, gguf.TokenType.BYTE)
    for added in file["added_tokens"]:
        kind = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
        by_id[added["id"]] = (added["content"], kind)
    tokens = [by_id[number] for number in range(len(by_id))]
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    if pre == "spm":
        writer.add_tokenizer_model("llama")
        writer.add_token_scores(_scores(file["model"]["merges"], tokens))
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre)
    special = gguf.SpecialVocab(folder, load_merges=pre != "spm")
    special.add_to_gguf(writer, quiet=True)


def _scores(merges: list[Any], tokens: list[tuple[str, gguf.TokenType]]) -> list[float]:
    """Scores that put the tokens in the order in which the merges first make them."""
    ranks: dict[str, int] = {}
    for rank, merge in enumerate(merges):
        halves = merge.split(" ") if isinstance(merge, str) else merge
        ranks.setdefault("".join(halves), rank)
    return [-float(ranks.get(text, len(merges))) for text, _ in tokens]


def write_tokenizer(folder: Path, pre: str, out: Path) -> None:
    """Writes a file that has a vocabulary and no model."""
    writer = gguf.GGUFWriter(out, "llama")
    _add_tokenizer(writer, folder, pre)
    _finish(writer)


if __name__ == "__main__":
    write_tokenizer(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
