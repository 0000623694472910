"""Write the tiny checkpoints that have windows, experts or latent attention.

Usage: python tools/make_test_families.py [NAME...]

It works as make_test_models.py does, on the list in family_configs.py. Tensors
are saved in the layouts of the published checkpoints.
"""

import functools
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import make_test_models as base
import safetensors.torch
import torch
from family_compression import Tensors, mxfp4
from family_configs import Family, families
from transformers.utils import quantization_config

OUTPUT = base.OUTPUT
# Beyond it, rounding has probably changed a choice of experts.
LARGEST_BFLOAT16_DISTANCE = 0.15
NOISY_RUNS = 8


def randomize(model: Any) -> None:
    """Make every weight matter, also those that only these families have."""
    base.randomize(model)
    for name, weight in model.state_dict().items():
        if name.endswith("_bias"):
            weight.normal_(0, 0.2)
        elif name.endswith("sinks"):
            weight.normal_(2, 1)
        elif ".experts." in name:
            weight.normal_(0, 0.17)
        elif "gemma" in model.config.model_type and "norm" in name:
            if name.endswith("model.norm.weight"):
                weight[::2] *= -1  # or it would repeat its scaled and tied embedding
            weight.sub_(1)  # which its norms add


def rewrite(folder: Path, tensors: Tensors, **settings: Any) -> None:
    """Replace a checkpoint's tensors, and add to its config."""
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text()) | settings
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def load(family: Family, folder: Path, dtype: Any) -> Any:
    """Load what was saved, insisting that transformers finds every tensor."""
    options: dict[str, Any] = {"dtype": dtype, "attn_implementation": "eager"}
    if family.compress is mxfp4:
        settings: Any = quantization_config.Mxfp4Config
        options["quantization_config"] = settings(dequantize=True)
    model, report = family.auto().from_pretrained(
        folder, output_loading_info=True, **options
    )
    if report["missing_keys"] or report["unexpected_keys"]:
        raise ValueError(f"transformers reads {folder} differently: {report}")
    for weight in model.parameters():  # it leaves unpacked experts in bfloat16
        if weight.dim() > 1 and weight.dtype == torch.bfloat16:
            weight.data = weight.data.to(dtype)
    return model


def largest_distance_with_noise(model: Any, recorded: dict[str, Any]) -> float:
    """Disturb each product's input as rounding to bfloat16 might, on some CPU."""

    def disturb(_: Any, inputs: tuple[Any, ...]) -> tuple[Any]:
        return (inputs[0] * (1 + torch.randn_like(inputs[0]) / 512),)

    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(disturb)
    runs = model(torch.tensor([recorded["prompt"]] * NOISY_RUNS)).logits.log_softmax(-1)
    return max(
        float(
            (runs[:, p["length"] - 1, p["ids"]] - torch.tensor(p["logprobs"]))
            .abs()
            .max()
        )
        for p in recorded["prefixes"]
    )


def make(family: Family, folder: Path, spare: Path, seed: int) -> None:
    """Write one checkpoint and its reference."""
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(seed)
    model = family.auto().from_config(family.config)
    randomize(model)
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size=family.shard_size)
    readable = folder
    if family.compress:
        tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
        tensors = dict(sorted(tensors.items()))
        settings, exact = family.compress(tensors)
        if exact:
            readable = shutil.copytree(folder, spare / str(seed))
            rewrite(readable, exact)
        rewrite(folder, tensors, quantization_config=settings)
    model = load(family, readable, torch.float32)
    recorded = base.reference(model, load(family, readable, torch.bfloat16))
    largest = max(max(p["bfloat16_distances"]) for p in recorded["prefixes"])
    if largest > LARGEST_BFLOAT16_DISTANCE:
        raise base.PoorSeedError
    routes = any(".experts." in name for name in model.state_dict())
    if routes and largest_distance_with_noise(model, recorded) > 2 * largest:
        raise base.PoorSeedError
    (folder / "reference.json").write_text(json.dumps(recorded) + "\n")


def main() -> None:
    """Write the named checkpoints, or all."""
    base.set_up()
    known = families()
    for name in sys.argv[1:] or known:
        with tempfile.TemporaryDirectory() as spare:
            attempt = functools.partial(make, known[name], OUTPUT / name, Path(spare))
            base.try_seeds(name, attempt)


if __name__ == "__main__":
    main()
