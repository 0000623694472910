"""Write the tiny checkpoints that have windows, experts or latent attention.

Usage: python tools/make_test_families.py [NAME...]

It works as make_test_models.py does. Tensors are saved in the layouts of the
published checkpoints, and every window is far shorter than the prompt.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import make_test_models as base
import safetensors.torch
import torch
import transformers
from transformers.utils import quantization_config

OUTPUT = Path(__file__).resolve().parents[1] / "internal/testmodel/testdata"
WINDOW = 24
# Beyond it, rounding has probably changed a choice of experts.
LARGEST_BFLOAT16_DISTANCE = 0.15
NOISY_RUNS = 8
LARGEST_E4M3 = 448

Tensors = dict[str, Any]
# Changes a checkpoint's tensors in place. Returns its quantization_config, and
# the tensors that it stands for, if transformers cannot read it on a CPU.
Compress = Callable[[Tensors], tuple[dict[str, Any], Tensors | None]]


@dataclass(frozen=True)
class Family:
    """How to make one checkpoint."""

    config: Any
    compress: Compress | None = None
    shard_size: str = "1GB"

    def auto(self) -> Any:
        """Return the class that loads all of the checkpoint."""
        if hasattr(self.config, "vision_config"):
            return transformers.AutoModelForImageTextToText
        return transformers.AutoModelForCausalLM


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


def yarn(**fields: Any) -> dict[str, Any]:
    """Keep some rotations of a small head, blend some and stretch some."""
    return {
        "rope_type": "yarn",
        "rope_theta": 200.0,
        "factor": 8.0,
        "original_max_position_embeddings": 256,
        "beta_fast": 16.0,
        "beta_slow": 2.0,
    } | fields


def multimodal(model_type: str, text: Any, **vision: Any) -> Any:
    """Put the least possible vision tower beside a text model."""
    tower = {
        "hidden_size": 8,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "image_size": 8,
        "patch_size": 2,
    }
    return transformers.AutoConfig.for_model(
        model_type,
        text_config=text.to_dict(),
        vision_config=tower | vision,
        tie_word_embeddings=text.tie_word_embeddings,
        mm_tokens_per_image=4,
    )


def gemma3(layer_types: list[str], **full_rope: Any) -> Any:
    """Make a config whose two kinds of layers rotate differently."""
    ropes = {
        "full_attention": {"rope_type": "default", "rope_theta": 1e3} | full_rope,
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    }
    return base.llama_like(
        "gemma3_text",
        num_hidden_layers=len(layer_types),
        layer_types=[kind + "_attention" for kind in layer_types],
        rope_parameters=ropes,
        intermediate_size=64,
        head_dim=16,
        query_pre_attn_scalar=24,
        sliding_window=WINDOW,
    )


def llama4(**fields: Any) -> Any:
    """Make a config with a layer of each kind: chunked or not, experts or none."""
    rope = {
        "rope_type": "llama3",
        "rope_theta": 200.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    }
    return base.llama_like(
        "llama4_text",
        rope_parameters=rope,
        head_dim=16,
        intermediate_size=32,
        intermediate_size_mlp=64,
        num_local_experts=4,
        interleave_moe_layer_step=2,
        no_rope_layer_interval=2,
        attention_chunk_size=WINDOW,
        floor_scale=16,
        attn_scale=0.4,
        **fields,
    )


def deepseek(version: int, **fields: Any) -> Any:
    """Make a config with a dense layer, and then one with grouped experts."""
    shared = {
        "num_key_value_heads": 4,
        "kv_lora_rank": 32,
        "q_lora_rank": 32,
        "qk_nope_head_dim": 24,
        "qk_rope_head_dim": 16,
        "v_head_dim": 8,
        "first_k_dense_replace": 1,
        "moe_intermediate_size": 16,
        "n_routed_experts": 12,
        "num_experts_per_tok": 3,
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 1.5,
        "rope_parameters": yarn(mscale=1.0, mscale_all_dim=1.0),
    }
    return base.llama_like(f"deepseek_v{version}", **(shared | fields))


def gpt_oss(width: int) -> Any:
    """Make a config whose gate is often clamped."""
    return base.llama_like(
        "gpt_oss",
        rope_parameters=yarn(truncate=False),
        head_dim=16,
        intermediate_size=width,
        num_local_experts=4,
        num_experts_per_tok=2,
        sliding_window=WINDOW,
        swiglu_limit=1.5,
    )


def families() -> dict[str, Family]:
    """List the checkpoints."""
    mixtral = base.llama_like(
        "mixtral", intermediate_size=32, num_local_experts=4, tie_word_embeddings=False
    )
    qwen3_moe = base.llama_like(
        "qwen3_moe",
        rope_parameters=yarn(),
        num_hidden_layers=3,
        mlp_only_layers=[1],
        num_experts=6,
        num_experts_per_tok=3,
        moe_intermediate_size=16,
        norm_topk_prob=True,
    )
    deepseek_v2 = deepseek(
        2,
        q_lora_rank=None,
        topk_method="group_limited_greedy",
        rope_parameters=yarn(mscale=1.5, mscale_all_dim=0.7),
    )
    deepseek_fp8 = deepseek(
        3,
        hidden_size=128,
        intermediate_size=160,
        qk_nope_head_dim=32,
        v_head_dim=16,
        moe_intermediate_size=32,
        n_routed_experts=6,
        n_group=2,
        topk_group=1,
        num_experts_per_tok=2,
    )
    scout = multimodal(
        "llama4",
        llama4(num_hidden_layers=3, tie_word_embeddings=False),
        vision_output_dim=8,
        projector_input_dim=8,
        projector_output_dim=8,
    )
    gemma3_scaled = gemma3(["sliding", "full"], rope_type="linear", factor=8.0)
    return {
        "mistral": Family(base.llama_like("mistral", sliding_window=WINDOW)),
        "mixtral": Family(mixtral),
        "qwen3_moe": Family(qwen3_moe, shard_size="150KB"),
        "gemma3_text": Family(gemma3(["sliding", "sliding", "full"])),
        "gemma3": Family(multimodal("gemma3", gemma3_scaled)),
        "llama4": Family(scout),
        "llama4_fp8": Family(llama4(use_qk_norm=False), fp8_rows),
        "deepseek_v2": Family(deepseek_v2),
        "deepseek_v3": Family(deepseek(3)),
        "deepseek_v3_fp8": Family(deepseek_fp8, fp8_blocks),
        "gpt_oss": Family(gpt_oss(32)),
        "gpt_oss_mxfp4": Family(gpt_oss(64), mxfp4),
    }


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


def make(family: Family, seed: int, folder: Path, spare: Path) -> None:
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


def make_with_first_good_seed(name: str, family: Family) -> None:
    """Try seeds in order."""
    with tempfile.TemporaryDirectory() as spare:
        for seed in range(base.SEEDS):
            with contextlib.suppress(base.PoorSeedError):
                make(family, seed, OUTPUT / name, Path(spare))
                return
    raise ValueError(f"no seed gives {name} a varied output")


def main() -> None:
    """Write the named checkpoints, or all."""
    torch.set_num_threads(1)
    logging: Any = transformers.logging
    logging.disable_progress_bar()
    known = families()
    with torch.no_grad():
        for name in sys.argv[1:] or known:
            make_with_first_good_seed(name, known[name])


if __name__ == "__main__":
    main()
