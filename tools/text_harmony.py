"""Records the ids that OpenAI's harmony library makes of conversations, for the tests of internal/text.

Usage: text_harmony.py CACHE OUT.json

The library would download its vocabulary. Here that file is rebuilt from gpt-oss's tokenizer.json,
and the library checks its hash.
"""

import base64
import json
import os
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openai_harmony as harmony
import text_cases
import text_sources
from openai_harmony import Message, Role
from text_cases import Json

DATE = "2031-03-04"


def load_encoding(folder: Path) -> harmony.HarmonyEncoding:
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable}
    byte_of |= {chr(256 + i): byte for i, byte in enumerate(others)}
    file = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    lines = [
        b"%s %d\n" % (base64.b64encode(bytes(map(byte_of.__getitem__, token))), rank)
        for token, rank in sorted(file["model"]["vocab"].items(), key=lambda e: e[1])
    ]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "o200k_base.tiktoken").write_bytes(b"".join(lines))
        os.environ["TIKTOKEN_ENCODINGS_BASE"] = scratch
        return harmony.load_harmony_encoding(
            harmony.HarmonyEncodingName.HARMONY_GPT_OSS
        )


def random_schema(rng: random.Random, depth: int) -> Json:
    """A schema with any mix of the keywords that the library shows."""

    def inner() -> Json:
        return random_schema(rng, depth - 1)

    kinds = ["string", "number", "integer", "boolean", "null", ["integer", "null"]]
    options: dict[str, list[Any]] = {
        "description": ["One.", "Two\nlines"],
        "title": ["Title"],
        "examples": [[], ["a", 1]],
        "enum": [[], ["a", 'b"'], [1]],
        "default": ["a", 'é"', 2, 1.5, None, True, {"z": ["é"], "a": 1}],
        "nullable": [True, False],
    }
    schema = {key: rng.choice(of) for key, of in options.items() if rng.random() < 0.35}
    match rng.randrange(6 if depth else 2):
        case 0 | 1:
            return schema | {"type": rng.choice(kinds + ["string", "array", "object"])}
        case 2:
            return schema | {"type": "array", "items": inner()}
        case 3:
            keyword = rng.choice(["oneOf", "oneOf", "anyOf"])
            return schema | {keyword: [inner() for _ in range(rng.randint(1, 3))]}
    properties = {name: inner() for name in ["zone", "a.b", "memo"]}
    return schema | {"type": "object", "properties": properties, "required": ["a.b"]}


def conversations() -> dict[str, Json]:
    rng = random.Random(4)
    hello = [{"role": "user", "content": "Hello"}]
    cases = {k: c for k, c in text_cases.CONVERSATIONS.items() if "documents" not in c}
    turns = cases["reasoning"]["messages"]
    answer = {"role": "assistant", "content": "Paid.", "reasoning": "Say so."}
    late = {"role": "developer", "content": "Be brief."}
    cases["old reasoning"] = {"messages": [*turns, answer, late, *turns]}
    cases["awkward"] = {
        "messages": [{"role": "user", "content": t} for t in text_cases.AWKWARD]
    }
    cases["bare tool"] = {"messages": hello, "tools": [{"function": {"name": "f"}}]}
    for i in range(200):
        schema = random_schema(rng, 3)
        function = {"name": "f", "description": "A\r\n\nB\n", "parameters": schema}
        cases[f"schema {i}"] = {"messages": hello, "tools": [{"function": function}]}
    return cases


def preface(conversation: Json, instructions: str) -> Iterator[Message]:
    effort = conversation.get("kwargs", {}).get("reasoning_effort", "medium")
    system = harmony.SystemContent.new().with_conversation_start_date(DATE)
    system = system.with_reasoning_effort(harmony.ReasoningEffort[effort.upper()])
    yield Message.from_role_and_content(Role.SYSTEM, system)
    developer = harmony.DeveloperContent.new()
    if instructions:
        developer = developer.with_instructions(instructions)
    tools = [
        harmony.ToolDescription.new(
            f["name"], f.get("description", ""), f.get("parameters")
        )
        for f in (tool["function"] for tool in conversation.get("tools", []))
    ]
    if tools:
        developer = developer.with_function_tools(tools)
    if tools or instructions:
        yield Message.from_role_and_content(Role.DEVELOPER, developer)


def answer(message: Json) -> Iterator[Message]:
    def say(channel: str, text: str) -> Message:
        return Message.from_role_and_content(Role.ASSISTANT, text).with_channel(channel)

    calls = message.get("tool_calls", [])
    if "reasoning" in message:
        yield say("analysis", message["reasoning"])
    if message["content"] or not calls:
        yield say("commentary" if calls else "final", message["content"])
    for call in calls:
        yield (
            say("commentary", call["function"]["arguments"])
            .with_recipient("functions." + call["function"]["name"])
            .with_content_type("<|constrain|>json")
        )


def to_harmony(conversation: Json) -> list[Message]:
    """OpenAI's messages in the library's terms, as its guide to the format has them."""
    messages, instructions = list(conversation["messages"]), ""
    if messages[0]["role"] == "system":
        instructions = messages.pop(0)["content"]
    out = list(preface(conversation, instructions))
    names = {
        call["id"]: "functions." + call["function"]["name"]
        for message in messages
        for call in message.get("tool_calls", [])
    }
    for message in messages:
        role, text = Role(message["role"]), message["content"]
        if role == Role.ASSISTANT:
            out += answer(message)
            if out[-1].channel == "final":
                out = [m for m in out if m.channel != "analysis"]
        elif role == Role.TOOL:
            author = harmony.Author.new(role, names[message["tool_call_id"]])
            result = Message.from_author_and_content(author, text)
            out.append(result.with_channel("commentary").with_recipient("assistant"))
        elif role == Role.DEVELOPER:
            content = harmony.DeveloperContent.new().with_instructions(text)
            out.append(Message.from_role_and_content(role, content))
        else:
            out.append(Message.from_role_and_content(role, text))
    return out


def record(encoding: harmony.HarmonyEncoding, conversation: Json) -> list[int]:
    whole = harmony.Conversation.from_messages(to_harmony(conversation))
    if conversation.get("continue_final_message"):  # without the marker that ends it
        return list(encoding.render_conversation(whole))[:-1]
    if conversation.get("add_generation_prompt", True):
        return list(encoding.render_conversation_for_completion(whole, Role.ASSISTANT))
    return list(encoding.render_conversation(whole))


def main(cache: Path, out: Path) -> None:
    folders, cases = text_sources.tokenizers(cache), conversations()
    encoding = load_encoding(folders["gptoss"])
    recorded = {
        "now": DATE + "T05:06:07Z",
        "conversations": cases,
        "ids": {name: record(encoding, c) for name, c in cases.items()},
        "tokenizers": folders,
        "templates": text_sources.templates(cache),
    }
    out.write_text(json.dumps(recorded, default=str), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
