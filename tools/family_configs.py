"""The tiny models that have windows, experts or latent attention.

Every window is far shorter than the prompt.
"""

from dataclasses import dataclass
from typing import Any

import make_test_models as base
import transformers
from family_compression import Compress, fp8_blocks, fp8_rows, mxfp4

WINDOW = 24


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
    return base.llama_like(
        "llama4_text",
        rope_parameters=base.llama3_rope(),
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
