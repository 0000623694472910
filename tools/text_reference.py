"""Records what transformers makes of the cases in text_cases.py, for the tests of internal/text.

Usage: text_reference.py CACHE OUT.json

Fetches the real tokenizers and templates into the folder CACHE, unless they are there already.
"""

import copy
import datetime
import json
import random
import sys
import sysconfig
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import text_cases
import text_sources
from jinja2 import TemplateError
from text_cases import Json
from transformers import AutoTokenizer

NOW = datetime.datetime(2031, 3, 4, 5, 6, 7, tzinfo=datetime.UTC)

# The npm copies of gpt-oss and Llama 2 have no chat template, and that of Llama 3.1 a short one.
# Mistral's and Llama 4's are tried with the tokenizers of their ancestors.
TEMPLATES = {
    "gptoss": ["gptoss"],
    "llama2": ["mistral", "mistral_v2", "mistral_v3", "mistral_medium_3_5", "phi3"],
    "llama3_1": ["llama3", "llama3_1", "llama3_2", "llama4"],
    "qwen3": [
        "qwen2",
        "qwen2_5",
        "qwen3",
        "qwen3_instruct_2507",
        "qwen3_thinking_2507",
        "qwen3_coder",
    ],
    "deepseek_v3": [
        "deepseekv3",
        "deepseekv3_v4",
        "deepseekv3_v5",
        "deepseek_r1_distill",
    ],
    "gemma3": ["gemma", "gemma3", "gemma4"],
}


def record_text(tok: Any, text: str) -> Json:
    """A text's ids, and what they decode to where that is not the text itself."""
    ids = tok.encode(text, add_special_tokens=False)
    decoded = {
        "decoded": tok.decode(ids),
        "skipped": tok.decode(ids, skip_special_tokens=True),
    }
    return {"ids": ids} | {
        key: value for key, value in decoded.items() if value != text
    }


def record_random_ids(tok: Any, count: int) -> list[Json]:
    """Ids that no text encodes to, as a model may write them. Low ids are the single bytes."""
    rng = random.Random(3)
    limits = [500, len(tok) + 9]
    rows = [
        [rng.randrange(rng.choice(limits)) for _ in range(rng.randint(1, 6))]
        for _ in range(count)
    ]
    rows += [[i, i] for i in list(tok.added_tokens_decoder)[:count]]
    return [
        {"ids": ids, "decoded": tok.decode(ids), "skipped": tok.decode(ids, True)}
        for ids in rows
    ]


def record_tokenizer(tok: Any, texts: list[str], random_rows: int) -> Json:
    return {
        "size": len(tok),
        "eos": tok.eos_token_id,
        "framed": tok.encode(texts[0]),
        "encodings": [record_text(tok, text) for text in texts],
        "decodings": record_random_ids(tok, random_rows),
    }


def template_messages(messages: list[Json], template: str) -> list[Json]:
    """OpenAI's messages as a caller of transformers must adapt them to the template."""
    messages = copy.deepcopy(messages)
    for message in messages:
        if "message['content'] is none" not in template:
            message["content"] = message["content"] or ""
        if "+ tool['function']['arguments'] +" not in template:
            for call in message.get("tool_calls", []):
                call["function"]["arguments"] = json.loads(
                    call["function"]["arguments"]
                )
    return messages


def record_prompt(tok: Any, template: str | None, conversation: Json) -> Json:
    messages = template_messages(
        conversation["messages"], template or tok.chat_template
    )
    render = partial(
        tok.apply_chat_template,
        messages,
        chat_template=template,
        tools=conversation.get("tools"),
        documents=conversation.get("documents"),
        add_generation_prompt=conversation.get("add_generation_prompt", True),
        continue_final_message=conversation.get("continue_final_message", False),
        **conversation.get("kwargs", {}),
    )
    with (
        mock.patch("transformers.utils.chat_template_utils.datetime") as clock,
        # transformers would drop the null content that DeepSeek's templates ask for, and then fail.
        mock.patch(
            "transformers.tokenization_utils_base._normalize_chat_messages", list
        ),
    ):
        clock.now.return_value = NOW.replace(tzinfo=None)
        try:
            return {"text": render(tokenize=False), "ids": render(return_dict=False)}
        except (TemplateError, TypeError, ValueError) as error:
            return {"error": str(error), "raised": type(error) is TemplateError}


def record_template(tok: Any, path: Path | None) -> Json:
    """Renders every conversation with the template at path, or with the tokenizer's own."""
    template = path.read_text(encoding="utf-8") if path else None
    prompts = {
        name: record_prompt(tok, template, c)
        for name, c in text_cases.CONVERSATIONS.items()
    }
    return {"path": str(path or ""), "prompts": prompts}


def record_file(texts: list[str], models: list[Json]) -> Json:
    return {
        "now": NOW.isoformat(),
        "texts": texts,
        "conversations": text_cases.CONVERSATIONS,
        "models": models,
    }


def long_texts() -> list[str]:
    """Prose and code that every Python installation has."""
    library = Path(sysconfig.get_path("stdlib"))
    names = ["pydoc_data/topics.py", "argparse.py", "html/entities.py"]
    return [(library / name).read_text(encoding="utf-8")[:100_000] for name in names]


def megabytes_per_second(tok: Any, texts: list[str]) -> float:
    start = time.process_time()
    for text in texts:
        tok.encode(text)
    return (
        sum(len(text.encode()) for text in texts) / (time.process_time() - start) / 1e6
    )


def main(cache: Path, out: Path) -> None:
    folders, templates = text_sources.tokenizers(cache), text_sources.templates(cache)
    prose = long_texts()
    texts = (
        text_cases.AWKWARD
        + text_cases.shuffled(500, 12)
        + text_cases.long_words()
        + text_cases.characters()
        + prose
    )
    models = []
    for name, folder in folders.items():
        tok = AutoTokenizer.from_pretrained(folder)
        paths: list[Path | None] = [None] if tok.chat_template else []
        paths += [templates[template] for template in TEMPLATES.get(name, [])]
        models.append(
            {
                "name": name,
                "dir": str(folder),
                "mb_per_s": megabytes_per_second(tok, prose),
            }
            | record_tokenizer(tok, texts, 1000)
            | {"templates": [record_template(tok, path) for path in paths]}
        )
    out.write_text(
        json.dumps(record_file(texts, models) | {"prose": prose}), encoding="utf-8"
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
