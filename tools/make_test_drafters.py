"""Write tiny MTP and Eagle3 checkpoints, and the drafts that PyTorch makes with them.

Usage: python tools/make_test_drafters.py

Run it after make_test_families.py, whose models are the targets. Each draft is
computed from scratch over the whole sequence, with no cache.
"""

import collections
import copy
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import make_test_families as families
import make_test_models as base
import safetensors.torch
import torch
import transformers
from transformers.models.llama import modeling_llama
from transformers.models.qwen3 import modeling_qwen3

MODELS = families.OUTPUT
OUTPUT = MODELS / "drafters"
DEPTH = 3
STEPS = 10
DRAFT_VOCABULARY = 96

Tensors = dict[str, Any]
# From tokens and states, the logits after the last, and the state that follows.
Predict = Callable[[Any, Any], tuple[Any, Any]]


def noise(outputs: int, inputs: int) -> Any:
    """Return a matrix that keeps the size of its input, exact in bfloat16."""
    return (torch.randn(outputs, inputs) * inputs**-0.5).bfloat16().float()


def norm_weight(width: int) -> Any:
    """Return a norm's weight, exact in bfloat16."""
    return torch.empty(width).uniform_(0.6, 1.6).bfloat16().float()


def rms(x: Any, weight: Any) -> Any:
    """Normalize each row."""
    return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6)


def sequence_of(target: str) -> list[int]:
    """Return a target's recorded prompt, and the start of what it answers."""
    recorded = json.loads((MODELS / target / "reference.json").read_text())
    return [*recorded["prompt"], *recorded["greedy"][:STEPS]]


def layer_inputs(target: Any, ids: list[int]) -> list[Any]:
    """Return the residual before each layer, and after the last."""
    kept: list[Any] = []
    for module in [*target.model.layers, target.model.norm]:
        module.register_forward_pre_hook(lambda _, inputs: kept.append(inputs[0][0]))
    target(torch.tensor([ids]))
    return kept


def drafts(ids: list[int], states: Any, turns: list[Predict], d2t: Any) -> list[Any]:
    """Draft after each generated token. Ids are the drafter's own, before d2t."""
    recorded = []
    for length in range(base.PROMPT_LENGTH + 1, len(ids) + 1):
        tokens, known = ids[1:length], states[: length - 1]
        for depth in range(DEPTH):
            logits, state = turns[depth % len(turns)](torch.tensor(tokens), known)
            top = logits.log_softmax(-1).topk(base.TOP)
            token = int(top.indices[0] + d2t[top.indices[0]])
            recorded.append(
                {
                    "length": length,
                    "depth": depth,
                    "token": token,
                    "ids": top.indices.tolist(),
                    "logprobs": base.rounded(top.values),
                }
            )
            tokens, known = [*tokens, token], torch.cat([known, state[None]])
    return recorded


def save(name: str, config: Any, tensors: Tensors, recorded: list[Any]) -> None:
    """Write a drafter's folder."""
    folder = OUTPUT / name
    folder.mkdir(parents=True)
    stored = {
        key: value.bfloat16() if value.is_floating_point() else value
        for key, value in tensors.items()
    }
    if name.endswith("pickled"):
        torch.save(collections.OrderedDict(stored), folder / "pytorch_model.bin")
    else:
        path = folder / "model.safetensors"
        safetensors.torch.save_file(stored, path, {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (folder / "drafts.json").write_text(json.dumps(recorded) + "\n")


def round_latents(model: Any) -> None:
    """Keep latents in bfloat16, as a cache does, or some rows choose other experts."""
    for layer in model.model.layers:
        expand = layer.self_attn.expand_kv
        layer.self_attn.expand_kv = lambda *parts, expand=expand: expand(
            *(part.bfloat16().float() for part in parts)
        )


def mtp_module(target: Any) -> tuple[Tensors, Predict]:
    """Make one module for multi-token prediction, with its tensors' published names."""
    config = copy.deepcopy(target.config)
    config.num_hidden_layers, config.first_k_dense_replace = 1, 0
    auto: Any = transformers.AutoModelForCausalLM
    block = auto.from_config(config)
    families.randomize(block)
    with tempfile.TemporaryDirectory() as spare:
        block.to(torch.bfloat16).save_pretrained(spare)
        block = base.load(Path(spare), torch.float32)
        saved = safetensors.torch.load((Path(spare) / "model.safetensors").read_bytes())
    round_latents(block)
    hidden = config.hidden_size
    own = {
        "enorm.weight": norm_weight(hidden),
        "hnorm.weight": norm_weight(hidden),
        "eh_proj.weight": noise(hidden, 2 * hidden),
        "shared_head.norm.weight": saved["model.norm.weight"],
    }
    own |= {k.split(".", 3)[3]: v for k, v in saved.items() if ".layers." in k}

    def predict(tokens: Any, states: Any) -> tuple[Any, Any]:
        embedded = rms(target.model.embed_tokens(tokens), own["enorm.weight"])
        joined = torch.cat([embedded, rms(states, own["hnorm.weight"])], -1)
        fused = joined @ own["eh_proj.weight"].T
        state = block.model(inputs_embeds=fused[None]).last_hidden_state[0, -1]
        return target.lm_head(state), state

    return own, predict


def make_mtp(name: str, target_name: str, modules: int) -> None:
    """Write a DeepSeek checkpoint with more layers, for multi-token prediction."""
    folder, ids = MODELS / target_name, sequence_of(target_name)
    target = base.load(folder, torch.float32)
    round_latents(target)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    turns = []
    for index in range(modules):
        own, predict = mtp_module(target)
        at = f"model.layers.{target.config.num_hidden_layers + index}."
        tensors |= {at + key: value for key, value in own.items()}
        turns.append(predict)
    states = target.model(torch.tensor([ids])).last_hidden_state[0]
    save(
        name,
        json.loads((folder / "config.json").read_text())
        | {"num_nextn_predict_layers": modules},
        tensors,
        drafts(ids, states, turns, torch.zeros(base.VOCABULARY, dtype=torch.long)),
    )


def eagle3_layer(config: Any) -> Any:
    """Make a layer whose attention reads a token and a state side by side."""
    layer: Any = (
        modeling_qwen3.Qwen3DecoderLayer(config, 0)
        if config.model_type == "qwen3"
        else modeling_llama.LlamaDecoderLayer(config, 0)
    )
    for projection in ("q_proj", "k_proj", "v_proj"):
        outputs = getattr(layer.self_attn, projection).out_features
        wide = torch.nn.Linear(2 * config.hidden_size, outputs, bias=False)
        setattr(layer.self_attn, projection, wide)
    layer.hidden_norm = copy.deepcopy(layer.input_layernorm)
    for weight in layer.parameters():
        made = noise(*weight.shape) if weight.dim() == 2 else norm_weight(len(weight))
        weight.copy_(made)
    return layer


def eagle3_states(target: Any, ids: list[int], own: Tensors, variant: Any) -> Any:
    """Return the state at each position, and give own the weights that this takes."""
    if not variant.get("eagle_config", {}).get("use_aux_hidden_state", True):
        del own["fc.weight"]
        return target.model(torch.tensor([ids])).last_hidden_state[0]
    # In a target of three layers, the usual three taps are the inputs of them all.
    taps = torch.cat(layer_inputs(target, ids)[:3], -1)
    if variant.get("norm_before_fc"):
        own["input_norm.weight"] = norm_weight(taps.shape[1])
        taps = rms(taps, own["input_norm.weight"])
    for index, tap in enumerate(taps.chunk(3, -1) if variant.get("fc_norm") else ()):
        own[f"fc_norm.{index}.weight"] = norm_weight(tap.shape[1])
        tap.copy_(rms(tap, own[f"fc_norm.{index}.weight"]))
    return taps @ own["fc.weight"].T


def make_eagle3(name: str, target_name: str, kind: str, **variant: Any) -> None:
    """Write a checkpoint as the authors of EAGLE do, or the speculators library."""
    target, ids = (
        base.load(MODELS / target_name, torch.float32),
        sequence_of(target_name),
    )
    config = base.llama_like(
        kind,
        num_hidden_layers=1,
        intermediate_size=32,
        head_dim=16,
        attn_implementation="eager",
    )
    layer, hidden = eagle3_layer(config), config.hidden_size
    rotary = modeling_llama.LlamaRotaryEmbedding(config)
    guessable = torch.randperm(base.VOCABULARY)[:DRAFT_VOCABULARY].sort().values
    own = {
        "fc.weight": noise(hidden, 3 * hidden),
        "norm.weight": norm_weight(hidden),
        "lm_head.weight": 2 * noise(DRAFT_VOCABULARY, hidden),
        "d2t": guessable - torch.arange(DRAFT_VOCABULARY),
        "t2d": torch.isin(torch.arange(base.VOCABULARY), guessable),
    }
    speculators = name.endswith("speculators")
    at = "layers.0." if speculators else "midlayer."
    own |= {at + key: value for key, value in layer.state_dict().items()}
    settings = config.to_diff_dict()
    if speculators:
        own["embed_tokens.weight"] = noise(base.VOCABULARY, hidden)
        settings = {"transformer_layer_config": settings}
    table = own.get("embed_tokens.weight", target.model.embed_tokens.weight)

    def predict(tokens: Any, states: Any) -> tuple[Any, Any]:
        normed, rows = layer.hidden_norm(states), len(tokens)
        joined = torch.cat([layer.input_layernorm(table[tokens]), normed], -1)[None]
        attended, _ = layer.self_attn(
            joined,
            position_embeddings=rotary(joined, torch.arange(rows)[None]),
            attention_mask=torch.full((1, 1, rows, rows), -torch.inf).triu(1),
        )
        residual = normed if variant.get("norm_before_residual") else states
        state = (residual + attended[0])[-1]
        state = state + layer.mlp(layer.post_attention_layernorm(state))
        output = rms(state, own["norm.weight"])
        following = output if variant.get("norm_output") else state
        return own["lm_head.weight"] @ output, following

    states = eagle3_states(target, ids, own, variant)
    recorded = drafts(ids, states, [predict], own["d2t"])
    settings |= variant | {"draft_vocab_size": DRAFT_VOCABULARY}
    save(name, settings, own, recorded)


def main() -> None:
    """Write every drafter."""
    base.set_up()
    torch.manual_seed(0)
    shutil.rmtree(OUTPUT, ignore_errors=True)
    make_mtp("mtp", "deepseek_v3", modules=1)
    make_eagle3("eagle3", "gemma3_text", "llama")
    make_eagle3(
        "eagle3_speculators",
        "llama",
        "llama",
        norm_before_residual=True,
        eagle_aux_hidden_state_layer_ids=[0, 1, 2],
    )
    make_mtp("mtp_two", "deepseek_v3", modules=2)
    norms = {"norm_before_fc": True, "fc_norm": True, "norm_output": True}
    make_eagle3("eagle3_normed", "gemma3_text", "qwen3", **norms)
    no_taps = {"use_aux_hidden_state": False}
    make_eagle3("eagle3_pickled", "llama", "llama", eagle_config=no_taps)


if __name__ == "__main__":
    main()
