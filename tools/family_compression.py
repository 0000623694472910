"""Compress a tiny checkpoint's tensors as the published FP8 and MXFP4 ones are."""

from collections.abc import Callable
from typing import Any

import torch

LARGEST_E4M3 = 448

Tensors = dict[str, Any]
# Changes a checkpoint's tensors in place. Returns its quantization_config, and
# the tensors that it stands for, if transformers cannot read it on a CPU.
Compress = Callable[[Tensors], tuple[dict[str, Any], Tensors | None]]


def to_fp8(tensors: Tensors, block: tuple[int, int] | None, suffix: str) -> Tensors:
    """Give each block of a layer's matrices a scale, or with no block each row."""
    exact = dict(tensors)
    for name, weight in list(tensors.items()):
        is_router = name.endswith((".gate.weight", ".router.weight"))
        if ".layers." not in name or weight.dim() == 1 or is_router:
            continue
        rows, columns = block or (1, weight.shape[1])
        scales = torch.nn.functional.max_pool2d(
            weight.float().abs()[None], (rows, columns), ceil_mode=True
        )[0]
        # Unequal scales show whether each block gets its own.
        scales *= torch.empty_like(scales).uniform_(1, 3) / LARGEST_E4M3
        spread = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)
        spread = spread[: weight.shape[0], : weight.shape[1]]
        tensors[name] = (weight / spread).to(torch.float8_e4m3fn)
        tensors[name + suffix] = scales
        exact[name] = tensors[name].float() * spread
    return exact


def fp8_blocks(tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """Compress as DeepSeek V3 is."""
    settings = {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    }
    return settings, to_fp8(tensors, (128, 128), "_scale_inv")


def fp8_rows(tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """Compress as Llama 4 Maverick is, which gives each expert its own modules."""
    fused = [name for name in tensors if ".experts." in name]

    def modules(name: str) -> list[str]:
        at, kind = name.rsplit(".", 1)
        kinds = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
        return [f"{at}.{{}}.{part}.weight" for part in kinds]

    experts = range(len(tensors[fused[0]]))
    for name in fused:
        for expert, matrix in enumerate(tensors.pop(name)):
            parts = matrix.T.chunk(len(modules(name)))
            for module, part in zip(modules(name), parts, strict=True):
                tensors[module.format(expert)] = part.contiguous()
    exact = to_fp8(tensors, None, "_scale")
    for name in fused:
        exact[name] = torch.stack(
            [
                torch.cat([exact.pop(module.format(e)) for module in modules(name)]).T
                for e in experts
            ]
        )
    return {"quant_method": "compressed-tensors", "format": "float-quantized"}, exact


def mxfp4(tensors: Tensors) -> tuple[dict[str, Any], None]:
    """Replace the experts with random blocks, as gpt-oss stores them."""
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        grid = (experts, outputs, inputs // 32)
        tensors[name + "_blocks"] = torch.randint(256, (*grid, 16), dtype=torch.uint8)
        tensors[name + "_scales"] = torch.randint(121, 125, grid, dtype=torch.uint8)
    return {"quant_method": "mxfp4"}, None
