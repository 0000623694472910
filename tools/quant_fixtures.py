"""Writes random GGUF blocks of each quantized type, with the values that the gguf package reads from them.

Run it from the repository's root, with the packages of tools/requirements.txt.
"""

import base64
import json
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

OUTPUT = Path("internal/device/cpu/kernel/testdata/blocks.json")
TYPES = ["Q8_0", "Q4_0", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]


def fixture(kind: GGMLQuantizationType, random: np.random.Generator) -> dict[str, str]:
    """Draws blocks until their scales are finite."""
    block_values, block_bytes = GGML_QUANT_SIZES[kind]
    count = 2 if block_values > 32 else 4
    while True:
        blocks = random.integers(0, 256, count * block_bytes, dtype=np.uint8)
        with np.errstate(invalid="ignore"):
            values = quants.dequantize(blocks, kind).astype("<f4")
        if np.isfinite(values).all():
            return {
                "blocks": base64.b64encode(blocks.tobytes()).decode(),
                "values": base64.b64encode(values.tobytes()).decode(),
            }


def main() -> None:
    random = np.random.default_rng(7)
    fixtures = {name: fixture(GGMLQuantizationType[name], random) for name in TYPES}
    OUTPUT.write_text(json.dumps(fixtures, indent=1) + "\n")


if __name__ == "__main__":
    main()
