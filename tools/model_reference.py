"""Print what transformers computes from a checkpoint, as a testmodel.Recording.

Usage: model_reference.py FOLDER TEXT_FILE TOKENS
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

TOP = 5
PREFIX_STEP = 7


def log_probabilities(
    folder: str, dtype: torch.dtype, prompt: list[int]
) -> torch.Tensor:
    """Return a row for each position of the prompt."""
    auto: Any = transformers.AutoModelForCausalLM
    model = auto.from_pretrained(folder, dtype=dtype)
    with torch.no_grad():
        logits: torch.Tensor = model(torch.tensor([prompt])).logits[0]
    return logits.float().log_softmax(-1)


def main() -> None:
    """Record the float32 run, and the bfloat16 run as a yardstick."""
    folder, text_file, tokens = sys.argv[1:]
    auto: Any = transformers.AutoTokenizer
    text = Path(text_file).read_text(encoding="utf-8")
    prompt = auto.from_pretrained(folder).encode(text)[: int(tokens)]
    top = log_probabilities(folder, torch.float32, prompt).topk(TOP)
    coarse = log_probabilities(folder, torch.bfloat16, prompt).gather(1, top.indices)
    prefixes = [
        {
            "length": row + 1,
            "ids": top.indices[row].tolist(),
            "logprobs": top.values[row].tolist(),
            "bfloat16_distances": (coarse[row] - top.values[row]).abs().tolist(),
        }
        for row in range(0, len(prompt), PREFIX_STEP)
    ]
    json.dump({"prompt": prompt, "prefixes": prefixes}, sys.stdout)


if __name__ == "__main__":
    main()
