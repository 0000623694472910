"""Writes the tiny models of internal/testmodel as GGUF files, which are committed.

Run it after make_test_models.py, with the Python of `make venv`.
"""

from pathlib import Path

from gguf import GGMLQuantizationType as Type
from gguf_convert import convert, write_tokenizer

INTERNAL = Path(__file__).resolve().parent.parent / "internal"
MODELS = INTERNAL / "testmodel" / "testdata"
OUT = MODELS / "gguf"


def mixed(name: str) -> Type:
    """Every type that the gguf package can make and Baton reads, in joined matrices."""
    if name.startswith("blk.0."):
        return Type.Q4_0
    others = {"attn_k": Type.Q4_1, "attn_v": Type.Q5_0, "ffn_up": Type.Q5_1}
    return others.get(name.split(".")[-2], Type.Q8_0)


def main() -> None:
    OUT.mkdir(exist_ok=True)
    convert(MODELS / "llama", OUT / "llama.gguf", lambda _: Type.BF16, "gpt-2")
    convert(MODELS / "llama", OUT / "llama-mixed.gguf", mixed, "gpt-2")
    convert(MODELS / "llama3", OUT / "llama3.gguf", lambda _: Type.F16, None, 20)
    convert(MODELS / "qwen2", OUT / "qwen2.gguf", lambda _: Type.F32, None)
    convert(MODELS / "qwen3", OUT / "qwen3.gguf", lambda _: Type.BF16, None)
    convert(MODELS / "gpt2", OUT / "gpt2.gguf", lambda _: Type.F32, "gpt-2")
    write_tokenizer(INTERNAL / "text/testdata/fallback", "spm", OUT / "spm.gguf")


if __name__ == "__main__":
    main()
