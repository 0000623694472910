"""Rebuilds internal/text/testdata: two tiny tokenizers, and what transformers makes of their variants.

Usage: text_fixtures.py
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import text_cases
import text_reference
from text_cases import Json
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoTokenizer

TESTDATA = Path(__file__).resolve().parent.parent / "internal" / "text" / "testdata"
SPACE = "\u2581"
WORDS = r"(?i:'s|'ll|'ve)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"

# Training splits no words, so merges cross them and a wrong split shows in the ids.
CORPUS = text_cases.PROSE.splitlines(keepends=True) * 2 + [
    text[:40] for text in text_cases.AWKWARD if "<" not in text
]

TEMPLATE = """\
{{- bos_token }}{{ strftime_now('%a %d %b %Y, %-I:%M %p (day %j) 100%%') }}
{% if tools is not none %}
  {% for tool in tools %}
{{ tool | tojson }}
  {% endfor %}
{{ tools[0].function.parameters | tojson(indent=2) }}
{% endif %}
{% for document in documents or [] %}{{ document.title }}: {{ document.text }}{% endfor %}
{% for message in messages %}
  {% if message.role == 'user' and not loop.first and loop.previtem.role == 'user' %}
    {{- raise_exception('Turns must alternate.') }}
  {% endif %}
[{{ message.role }}] {{ message.content | trim }} {{ message.reasoning_content }} {{ message.thinking }}
  {% for call in message.tool_calls %}
{{ call.function.name }} {{ call.function.arguments | tojson }}
  {% endfor %}
{{ eos_token }}
{% endfor %}
{{ '[assistant]' if add_generation_prompt }}{{ ' at once' if enable_thinking is false }}
"""


def train_byte_level() -> Json:
    tok = Tokenizer(models.BPE())
    tok.pre_tokenizer = pre_tokenizers.ByteLevel(
        add_prefix_space=False, use_regex=False
    )
    tok.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=560,
        initial_alphabet=alphabet,
        max_token_length=12,
        show_progress=False,
    )
    tok.train_from_iterator(CORPUS, trainer)
    tok.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return finish(tok, ["<s>", "</s>"])


def train_byte_fallback() -> Json:
    tok = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tok.normalizer = normalizers.Sequence(
        [normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)]
    )
    tok.decoder = decoders.Sequence(
        [
            decoders.Replace(SPACE, " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    reserved = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    letters = list(f"{SPACE}abcdefghijklmnopqrstuvwxyzHT0123456789.,'é接")
    trainer = trainers.BpeTrainer(
        vocab_size=520,
        special_tokens=reserved,
        initial_alphabet=letters,
        limit_alphabet=len(letters),
        max_token_length=12,
        show_progress=False,
    )
    tok.train_from_iterator(CORPUS, trainer)
    without_added = json.loads(tok.to_str()) | {
        "added_tokens": []
    }  # the bytes are ordinary tokens
    return finish(Tokenizer.from_str(json.dumps(without_added)), reserved[:3])


def finish(tok: Any, special: list[str]) -> Json:
    tok.add_special_tokens(special)
    tok.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", tok.token_to_id("<s>"))]
    )
    return dict(json.loads(tok.to_str()))


def byte_level(*steps: Json, prefix: bool = False, regex: bool = False) -> Json:
    last = {
        "type": "ByteLevel",
        "add_prefix_space": prefix,
        "trim_offsets": True,
        "use_regex": regex,
    }
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, last]}}


def split(behavior: str, invert: bool = False, **pattern: str) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def metaspace(scheme: str, cut: bool) -> Json:
    step = {
        "type": "Metaspace",
        "replacement": SPACE,
        "prepend_scheme": scheme,
        "split": cut,
    }
    return {"normalizer": None, "pre_tokenizer": step}


def added_tokens(first_id: int) -> Json:
    plain = dict.fromkeys(
        ["single_word", "lstrip", "rstrip", "normalized", "special"], False
    )
    flags = {
        "<left>": ["lstrip", "special"],
        "<right>": ["rstrip"],
        "<both>": ["lstrip", "rstrip"],
        "word": ["single_word"],
        "<long>": [],
        "<long><er>": ["special"],
        "nai\u0308ve": ["normalized"],
        "two words": ["normalized"],
        "<think>": ["normalized", "special"],
    }
    tokens = [
        plain | {"content": text} | dict.fromkeys(on, True)
        for text, on in flags.items()
    ]
    return {
        "added_tokens_decoder": {
            str(first_id + i): token for i, token in enumerate(tokens)
        }
    }


def variants(level: Json, fallback: Json) -> list[tuple[str, str, Json, Json, Json]]:
    """Name, base, and the patches to tokenizer.json, tokenizer_config.json and config.json."""
    digits = {"type": "Digits", "individual_digits": True}
    both_ends = (
        fallback["post_processor"]["single"] + fallback["post_processor"]["single"][:1]
    )
    no_strip = {"decoder": {"decoders": fallback["decoder"]["decoders"][:3]}}
    gemma = {
        "normalizer": fallback["normalizer"]["normalizers"][1],
        "pre_tokenizer": split("MergedWithPrevious", String=" "),
    }
    whole_words = {
        "ignore_merges": True,
        "merges": [" ".join(pair) for pair in level["model"]["merges"][:40]],
    }
    llama = {"tokenizer_class": "LlamaTokenizer"}
    on_level: dict[str, tuple[Json, ...]] = {
        "byte level": (),
        "ignore merges": (
            byte_level(split("Isolated", Regex=WORDS)) | {"model": whole_words},
        ),
        "nfc and added tokens": ({"normalizer": {"type": "NFC"}}, added_tokens(1000)),
        "digits": (byte_level(digits, prefix=True, regex=True),),
        "digit runs": (
            byte_level(
                digits | {"individual_digits": False},
                split("MergedWithNext", Regex=r"\s"),
            ),
        ),
        "removed": (
            byte_level(
                split("Removed", True, Regex=r" ?\p{L}+|\n"),
                split("MergedWithPrevious", String="e"),
            ),
        ),
        "contiguous": (
            byte_level(split("Contiguous", Regex="[aeiou ]"))
            | {"post_processor": None},
        ),
        "missing bytes": ({"model": {"vocab": missing(level, ["\u0104", "\u0106"])}},),
        "gpt2 class": (
            byte_level(digits),
            {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": False},
        ),
    }
    on_fallback: dict[str, tuple[Json, ...]] = {
        "byte fallback": (),
        "prepend and added tokens": (
            {"post_processor": {"single": both_ends}},
            added_tokens(1000),
        ),
        "metaspace split": (metaspace("always", True),),
        "metaspace never": (metaspace("never", False) | no_strip,),
        "llama class": ({}, llama),
        "legacy llama class": (
            {},
            llama | {"legacy": True, "additional_special_tokens": ["<long>"]},
        ),
        "llama class without prefix": ({}, llama | {"add_prefix_space": False}),
        "mistral model": ({}, llama, {"model_type": "mistral"}),
        "gemma class": (gemma | no_strip, {"tokenizer_class": "GemmaTokenizer"}),
    }
    rows = []
    for base, table in [("bytelevel", on_level), ("fallback", on_fallback)]:
        for name, patches in table.items():
            padded: list[Json] = [*patches, {}, {}, {}]
            tokenizer, config, model = padded[:3]
            rows.append((name, base, tokenizer, config, model))
    return rows


def missing(base: Json, tokens: list[str]) -> Json:
    """A patch that renames tokens, so that their bytes have none and the ids keep no gap."""
    vocab = base["model"]["vocab"]
    return dict.fromkeys(tokens) | {
        f"unused{vocab[token]}": vocab[token] for token in tokens
    }


def patched(target: Any, patch: Any) -> Any:
    """JSON Merge Patch (RFC 7396)."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    result |= {key: patched(result.get(key), value) for key, value in patch.items()}
    return {
        key: value for key, value in result.items() if patch.get(key, True) is not None
    }


def write(path: Path, value: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n",
        encoding="utf-8",
    )


def main() -> None:
    bases = {"bytelevel": train_byte_level(), "fallback": train_byte_fallback()}
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": TEMPLATE,
    }
    for base, tokenizer in bases.items():
        write(TESTDATA / base / "tokenizer.json", tokenizer)
        write(TESTDATA / base / "tokenizer_config.json", config)

    texts = [*text_cases.AWKWARD, text_cases.PROSE]
    recorded = []
    for name, base, tokenizer_patch, config_patch, model in variants(
        bases["bytelevel"], bases["fallback"]
    ):
        patches = {
            "tokenizer.json": tokenizer_patch,
            "tokenizer_config.json": config_patch,
            "config.json": model,
        }
        originals = {"tokenizer.json": bases[base], "tokenizer_config.json": config}
        with tempfile.TemporaryDirectory() as folder:
            for file, patch in patches.items():
                write(Path(folder, file), patched(originals.get(file), patch))
            tok = AutoTokenizer.from_pretrained(folder)
        templates = (
            [] if any(patches.values()) else [text_reference.record_template(tok, None)]
        )
        recorded.append(
            {
                "name": name,
                "dir": f"testdata/{base}",
                "patches": patches,
                "templates": templates,
            }
            | text_reference.record_tokenizer(tok, texts, 20)
        )
    write(TESTDATA / "recorded.json", text_reference.record_file(texts, recorded))


if __name__ == "__main__":
    main()
