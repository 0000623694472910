"""Write a drafter with random weights, and print what vLLM drafts with it.

Usage: python tools/engines/vllm_drafts.py eagle3|eagle3_normed|mtp FOLDER TARGET

It runs in vLLM's environment. Eagle3 drafts for TARGET, SmolLM2-135M, and MTP's
checkpoint is its own target. FOLDER also gets drafts.json.
"""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

DEPTH = 3
PROMPTS = 20
# vLLM alone blanks the first token that MTP reads, so that one is blank already.
SECOND_TOKEN = 19

Shapes = dict[str, tuple[int, ...]]


def write(folder: Path, config: Any, shapes: Shapes, exact: dict[str, Any]) -> None:
    """Save matrices that keep the size of their inputs, and norms near one."""
    tensors = {
        name: (
            torch.randn(shape) * shape[1] ** -0.5
            if len(shape) == 2
            else torch.empty(shape).uniform_(0.3, 2)
        ).bfloat16()
        for name, shape in shapes.items()
    }
    path = folder / "model.safetensors"
    safetensors.torch.save_file(tensors | exact, path, {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))


def layer(at: str, hidden: int, **attention: tuple[int, ...]) -> Shapes:
    """List a layer's norms and attention."""
    shapes = {f"{at}self_attn.{name}.weight": size for name, size in attention.items()}
    norms = ("input_layernorm", "post_attention_layernorm")
    return shapes | {f"{at}{name}.weight": (hidden,) for name in norms}


def mlp(at: str, hidden: int, width: int) -> Shapes:
    """List a gated MLP."""
    return {
        at + "gate_proj.weight": (width, hidden),
        at + "up_proj.weight": (width, hidden),
        at + "down_proj.weight": (hidden, width),
    }


def write_eagle3(folder: Path, *, normed: bool) -> None:
    """Write it as EAGLE's authors do, for the real model's sizes."""
    hidden, guessable, at = 576, 512, "midlayer."
    config = {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": 256,
        "num_hidden_layers": 1,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "vocab_size": 49152,
        "draft_vocab_size": guessable,
        "rms_norm_eps": 1e-5,
    } | dict.fromkeys(("norm_before_fc", "fc_norm", "norm_output"), normed)
    queries, keys = (hidden, 2 * hidden), (hidden // 3, 2 * hidden)
    shapes = layer(
        at, hidden, q_proj=queries, k_proj=keys, v_proj=keys, o_proj=(hidden, hidden)
    )
    shapes |= mlp(at + "mlp.", hidden, 256) | {
        at + "hidden_norm.weight": (hidden,),
        "norm.weight": (hidden,),
        "lm_head.weight": (guessable, hidden),
    }
    if normed:
        shapes |= {f"fc_norm.{tap}.weight": (hidden,) for tap in range(3)}
        shapes["input_norm.weight"] = (3 * hidden,)
    # The real model's states are large, and would drown the layer's own work.
    reduce = torch.randn(hidden, 3 * hidden) * (0.02 if normed else 0.001)
    write(
        folder,
        config,
        shapes,
        {"fc.weight": reduce.bfloat16(), "d2t": 7 * torch.arange(guessable)},
    )


def write_mtp(folder: Path) -> None:
    """Write a dense DeepSeek V3, whose latent has the one size that vLLM's CPU has."""
    hidden, heads, vocabulary = 256, 16, 512
    config = {
        "architectures": ["DeepseekV3ForCausalLM"],
        "model_type": "deepseek_v3",
        "hidden_size": hidden,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "first_k_dense_replace": 3,
        "num_nextn_predict_layers": 1,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "q_lora_rank": 128,
        "moe_intermediate_size": 64,
        "vocab_size": vocabulary,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 2048,
        "rope_scaling": {
            "type": "yarn",
            "factor": 8.0,
            "original_max_position_embeddings": 256,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
        },
    }
    shapes: Shapes = {
        "model.norm.weight": (hidden,),
        "lm_head.weight": (vocabulary, hidden),
        "model.layers.2.eh_proj.weight": (hidden, 2 * hidden),
    }
    for name in ("enorm", "hnorm", "shared_head.norm"):
        shapes[f"model.layers.2.{name}.weight"] = (hidden,)
    for at in (f"model.layers.{index}." for index in range(3)):
        shapes |= mlp(at + "mlp.", hidden, 256) | layer(
            at,
            hidden,
            q_a_proj=(128, hidden),
            q_a_layernorm=(128,),
            q_b_proj=(heads * 192, 128),
            kv_a_proj_with_mqa=(576, hidden),
            kv_a_layernorm=(512,),
            kv_b_proj=(heads * 256, 512),
            o_proj=(hidden, heads * 128),
        )
    embedding = torch.randn(vocabulary, hidden).bfloat16()
    embedding[SECOND_TOKEN] = 0
    write(folder, config, shapes, {"model.embed_tokens.weight": embedding})


def first_drafts(model: str, speculation: Any, **options: str) -> list[Any]:
    """Return random prompts, each with the draft that follows its first token."""
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # so that its core is in reach
    vllm = importlib.import_module("vllm")
    llm = vllm.LLM(
        model,
        speculative_config=speculation | {"num_speculative_tokens": DEPTH},
        dtype="float32",
        enforce_eager=True,
        skip_tokenizer_init=True,
        async_scheduling=False,
        enable_prefix_caching=False,
        max_model_len=256,
        kv_cache_memory_bytes=200_000_000,
        **options,
    )
    scheduler = llm.llm_engine.engine_core.engine_core.scheduler
    update = scheduler.update_draft_token_ids
    seen: list[list[int]] = []

    def note(drafts: Any) -> None:
        seen.extend(list(draft) for draft in drafts.draft_token_ids)
        update(drafts)

    scheduler.update_draft_token_ids = note
    recorded = []
    for length in range(8, 8 + PROMPTS):
        prompt = torch.randint(20, 512, (length,)).tolist()
        prompt[1] = SECOND_TOKEN
        seen.clear()
        how = vllm.SamplingParams(temperature=0, max_tokens=2, ignore_eos=True)
        llm.generate({"prompt_token_ids": prompt}, how, use_tqdm=False)
        recorded.append({"prompt": prompt, "draft": seen[0]})
    return recorded


def main() -> None:
    """Write the drafter and its drafts."""
    kind, folder, target = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    torch.manual_seed(0)
    if kind == "mtp":
        write_mtp(folder)
        plain = {"attention_backend": "CPU_MLA"}  # the one for AMX has no float32
        recorded = first_drafts(str(folder), {"method": "mtp"} | plain, **plain)
    else:
        write_eagle3(folder, normed=kind == "eagle3_normed")
        recorded = first_drafts(target, {"method": "eagle3", "model": str(folder)})
    (folder / "drafts.json").write_text(json.dumps(recorded))


if __name__ == "__main__":
    main()
