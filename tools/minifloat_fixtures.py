"""Writes a checkpoint of FP8 and MXFP4 tensors, with the values that torch and transformers read from them.

Run it from the repository's root, with the packages of tools/requirements.txt.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

OUTPUT = Path("internal/model/weights/testdata/minifloats/model.safetensors")
Tensors = dict[str, torch.Tensor]


def fp8(
    name: str,
    shape: tuple[int, int],
    block: tuple[int, int],
    scales: torch.Tensor,
    suffix: str,
) -> Tensors:
    """Runs through every number but NaN."""
    numbers = torch.tensor(
        [code for code in range(256) if code & 127 != 127], dtype=torch.uint8
    )
    count = shape[0] * shape[1]
    codes = (
        numbers[torch.randperm(count) % len(numbers)]
        .view(torch.float8_e4m3fn)
        .reshape(shape)
    )
    grid = scales.float().reshape(-(-shape[0] // block[0]), -1)
    spread = grid.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[
        : shape[0], : shape[1]
    ]
    return {
        name: codes,
        name + suffix: scales,
        name + ".values": codes.float() * spread,
    }


def mxfp4(name: str) -> Tensors:
    """Stacks two experts, as gpt-oss does."""
    blocks = torch.randint(0, 256, (2, 3, 2, 16), dtype=torch.uint8)
    scales = torch.randint(110, 135, (2, 3, 2), dtype=torch.uint8)
    scales[0, 0] = torch.tensor([0, 252])
    values = (
        convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        .transpose(1, 2)
        .contiguous()
    )
    return {
        name + "_blocks": blocks,
        name + "_scales": scales,
        name + ".values": values,
    }


def main() -> None:
    torch.manual_seed(7)
    tensors = (
        fp8("blocks", (5, 256), (4, 128), torch.rand(2, 2), "_scale_inv")
        | fp8("ragged", (3, 160), (128, 128), torch.rand(1, 2), "_scale_inv")
        | fp8("channels", (3, 128), (1, 128), torch.rand(3, 1).bfloat16(), "_scale")
        | fp8("whole", (3, 96), (3, 96), torch.rand(()), "_scale")
        | fp8("narrow", (3, 40), (2, 16), torch.rand(2, 3), "_scale_inv")
        | mxfp4("experts")
    )
    OUTPUT.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, OUTPUT)


if __name__ == "__main__":
    main()
