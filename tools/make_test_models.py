"""Write the tiny random checkpoints of internal/testmodel, with their references.

Usage: python tools/make_test_models.py [OUTPUT_FOLDER]

Everything is seeded: the same library versions write the same weights and tokenizer.
The last digits of the reference log-probabilities may depend on the CPU.
"""

import contextlib
import functools
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

OUTPUT = Path(__file__).resolve().parents[1] / "internal/testmodel/testdata"
VOCABULARY = 384
SPECIAL_TOKENS = ["<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"]
BOS, EOS, END_OF_TURN = 0, 1, 5
PROMPT_LENGTH = 70
PREFIX_LENGTHS = [1, 2, 7, 16, 17, 33, 64, PROMPT_LENGTH]
GREEDY_TOKENS = 24
GREEDY_REPEATS = 7
GREEDY_MARGIN = 0.05
SEEDS = 500
TOP = 5

CORPUS = """\
In a relay race the first runner carries the baton and hands it to the next runner.
One worker reads the prompt, and another worker writes the answer, token by token.
The router picks the workers, then passes each piece of the answer to the client.
What is the capital of France? The capital of France is Paris. Hello there, world!
You are a helpful assistant. Tell me a short story about the runner and the river.
The cache holds the keys and the values of the tokens that the model has seen.
When the cache is full, the oldest blocks are given to the requests that are waiting.
Count with me: one, two, three, four, five. 1 2 3 4 5, and then 10, 20 and 100.
Un café près de la rivière, s'il vous plaît. 你好，世界。你好，朋友。
"""

CHAT_TEMPLATE = """\
{{- bos_token -}}
{%- for message in messages -%}
{{- '<|' + message['role'] + '|>\\n' + message['content'] + '<|end|>\\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
{{- '<|assistant|>\\n' -}}
{%- endif -%}
"""


@dataclass(frozen=True)
class Recipe:
    """How to make one checkpoint."""

    name: str
    config: Any
    dtype: Any
    shard_size: str = "1GB"
    save_text_files: Callable[[Path], None] | None = None


def train_tokenizer() -> Any:
    """Train a byte-level BPE with a token for every byte."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer: Any = tokenizers.trainers.BpeTrainer
    tokenizer.train_from_iterator(
        CORPUS.splitlines(),
        trainer(
            vocab_size=VOCABULARY,
            special_tokens=SPECIAL_TOKENS,
            initial_alphabet=byte_level.alphabet(),
            show_progress=False,
        ),
    )
    if tokenizer.get_vocab_size() != VOCABULARY:
        raise ValueError("the corpus is too short to fill the vocabulary")
    return tokenizer


def save_tokenizer(folder: Path, tokenizer: Any, chat_template: str | None) -> None:
    """Save a tokenizer as transformers does."""
    wrapper: Any = transformers.PreTrainedTokenizerFast
    wrapper(
        tokenizer_object=tokenizer,
        bos_token="<s>",
        eos_token="</s>",
        chat_template=chat_template,
    ).save_pretrained(folder)


def save_plain_text_files(folder: Path) -> None:
    """Save a tokenizer that adds no token and has no chat template, like GPT-2's."""
    save_tokenizer(folder, train_tokenizer(), None)


def save_chat_text_files(folder: Path) -> None:
    """Save a tokenizer and a template that both add <s>, and two end tokens."""
    tokenizer = train_tokenizer()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A <s> $B", special_tokens=[("<s>", BOS)]
    )
    save_tokenizer(folder, tokenizer, CHAT_TEMPLATE)
    generation: Any = transformers.GenerationConfig
    generation(bos_token_id=BOS, eos_token_id=[EOS, END_OF_TURN]).save_pretrained(
        folder
    )


def config(model_type: str, **fields: Any) -> Any:
    """Make a config over the shared vocabulary."""
    return transformers.AutoConfig.for_model(
        model_type, vocab_size=VOCABULARY, bos_token_id=BOS, eos_token_id=EOS, **fields
    )


def llama_like(model_type: str, **fields: Any) -> Any:
    """Make a config with two layers and grouped-query attention."""
    shared = {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2048,
        "tie_word_embeddings": True,
    }
    return config(model_type, **(shared | fields))


def llama3_rope() -> dict[str, Any]:
    """Scale the rotations of a head of 16 as Llama 3 does."""
    # The wavelengths are 6, 12, 24, 46, 89, 172, 334 and 648 positions: two are kept
    # (under 64/4), two are blended and four are stretched (over 64).
    return {
        "rope_type": "llama3",
        "rope_theta": 200.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    }


def recipes() -> list[Recipe]:
    """List the checkpoints."""
    llama3 = llama_like(
        "llama",
        rope_parameters=llama3_rope(),
        tie_word_embeddings=False,
        attention_bias=True,
        mlp_bias=True,
        rms_norm_eps=1e-5,
    )
    qwen2 = llama_like(
        "qwen2",
        intermediate_size=72,
        num_key_value_heads=1,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
    )
    qwen3 = llama_like("qwen3", head_dim=32)
    gpt2 = config("gpt2", n_embd=32, n_head=2, n_layer=2, n_positions=256)
    return [
        Recipe(
            "llama",
            llama_like("llama"),
            torch.bfloat16,
            save_text_files=save_chat_text_files,
        ),
        Recipe("llama3", llama3, torch.float16, shard_size="100KB"),
        Recipe("qwen2", qwen2, torch.float32),
        Recipe("qwen3", qwen3, torch.bfloat16),
        Recipe("gpt2", gpt2, torch.float32, save_text_files=save_plain_text_files),
    ]


def randomize(model: Any) -> None:
    """Make every weight matter: the usual start has unit norms and zero biases."""
    for name, weight in model.named_parameters():
        if name.endswith(".bias"):
            weight.normal_(0, 0.2)
        elif weight.dim() == 1:
            weight.uniform_(0.6, 1.6)
        elif any(part in name for part in ("embed_tokens", "wte", "wpe", "lm_head")):
            weight.normal_(0, 2 * weight.shape[1] ** -0.5)
        else:
            # GPT-2 stores its matrices as [in, out]. Layers outweigh the embedding,
            # or a tied model would repeat its input.
            inputs = weight.shape[0 if name.startswith("transformer.") else 1]
            weight.normal_(0, 1.3 * inputs**-0.5)


def load(folder: Path, dtype: Any) -> Any:
    """Load what was saved, so that the reference sees the rounded weights."""
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager"
    )


def log_probabilities(model: Any, ids: list[int]) -> Any:
    """Return the next token's log-probabilities."""
    return model(torch.tensor([ids])).logits[0, -1].float().log_softmax(-1)


def rounded(values: Any) -> list[float]:
    """Keep six decimals, which is about what float32 knows."""
    return [round(value, 6) for value in values.tolist()]


class PoorSeedError(Exception):
    """The weights of this seed would make a weak or a fragile test."""


def continue_greedily(model: Any, prompt: list[int]) -> list[int]:
    """Generate past any end token, insisting on varied tokens and no near ties."""
    ids: list[int] = []
    for _ in range(GREEDY_TOKENS):
        top = log_probabilities(model, prompt + ids).topk(2)
        ids.append(int(top.indices[0]))
        repeats = len(ids) - len(set(ids))
        if top.values[0] - top.values[1] < GREEDY_MARGIN or repeats > GREEDY_REPEATS:
            raise PoorSeedError
    return ids


def reference(exact: Any, coarse: Any) -> dict[str, Any]:
    """Record the float32 run, and the bfloat16 run as a yardstick."""
    words = torch.randint(len(SPECIAL_TOKENS), VOCABULARY, (PROMPT_LENGTH - 1,))
    prompt = [BOS, *words.tolist()]
    prefixes = []
    for length in PREFIX_LENGTHS:
        top = log_probabilities(exact, prompt[:length]).topk(TOP)
        yardstick = log_probabilities(coarse, prompt[:length])[top.indices]
        prefixes.append(
            {
                "length": length,
                "ids": top.indices.tolist(),
                "logprobs": rounded(top.values),
                "bfloat16_distances": rounded((yardstick - top.values).abs()),
            }
        )
    greedy = continue_greedily(exact, prompt)
    return {"prompt": prompt, "prefixes": prefixes, "greedy": greedy}


def make(recipe: Recipe, folder: Path, seed: int) -> None:
    """Write one checkpoint and its reference."""
    if folder.exists():
        shutil.rmtree(folder)
    torch.manual_seed(seed)
    auto: Any = transformers.AutoModelForCausalLM
    model = auto.from_config(recipe.config)
    randomize(model)
    model.to(recipe.dtype).save_pretrained(folder, max_shard_size=recipe.shard_size)
    if recipe.save_text_files:
        recipe.save_text_files(folder)
    recorded = reference(load(folder, torch.float32), load(folder, torch.bfloat16))
    (folder / "reference.json").write_text(json.dumps(recorded) + "\n")


def try_seeds(name: str, attempt: Callable[[int], None]) -> None:
    """Try seeds in order, until one is not poor."""
    for seed in range(SEEDS):
        with contextlib.suppress(PoorSeedError):
            attempt(seed)
            return
    raise ValueError(f"no seed gives {name} a varied output")


def set_up() -> None:
    """Compute quietly, without gradients, and on one thread so that sums repeat."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    logging: Any = transformers.logging
    logging.disable_progress_bar()


def main() -> None:
    """Write every checkpoint."""
    output = Path(sys.argv[1]) if len(sys.argv) > 1 else OUTPUT
    set_up()
    for recipe in recipes():
        try_seeds(recipe.name, functools.partial(make, recipe, output / recipe.name))


if __name__ == "__main__":
    main()
