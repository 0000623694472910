"""The texts and conversations on which Baton's text packages are compared with transformers."""

import json
import random
import unicodedata
from typing import Any

Json = dict[str, Any]

PROSE = """The runner carries the baton to the line, and the next runner is already moving.
It's not the fastest team that wins: it's the one that doesn't drop it, and they'll tell you so.
One worker reads the prompt and another writes the answer, 128 tokens at a time, in 2026.
def hand_over(blocks):\n    for block in blocks:\n        send(block)  # then wait
Le témoin passe de main en main. Der Läufer übergibt den Stab. 接力棒 バトン 바통 эстафета
"""

AWKWARD = [
    "Hello world", "", " ", "  ", "\n", "\t\t", " leading", "  two leading", "trailing ", "trailing   ",
    "a  b   c    d", "one\n\n\ntwo\r\n\r\n three \n four", " \n \n  x", "if x:\n\t\treturn  1\n    y",
    "It's I'LL we'Ve they'd o'clock 's ''s", "it'\u017f it'S \u212a \u0130i \u0131I \u00df \u1e9e", "it\u2019s",
    "1 12 123 1234 1234567890", "x  1   22\n 333", "3.14159 1,000,000 -7e+10 0xFF", "\u0663\u0664\u0665\u0666 \u00bd\u00b2 \u2167 \uff11",
    "camelCaseHTTPServer snake_case SCREAMING \u01c5x", "https://example.org/a/b?c=d&e=%20#f", "a/b//\n/c ...!!! ?\n\n",
    '{"key": [1, 2.0, null], "k2": "\\n"}', "caf\u00e9 cafe\u0301 A\u030a \u212b", "q\u0307\u0323 \u0301 \u1e0b\u0323",
    "\u1112\u1161\u11ab \ud55c\uad6d\uc5b4", "a" + "\u0301\u0323" * 20 + " e\u0301 \u1112\u1161\u11ab \ud558\u11ab \u212b",
    "接力棒を渡す、バトン。ABC漢字123", "Привет, мир! Γειά σου", "مرحبا بالعالم שלום", "नमस्ते दुनिया สวัสดีครับ",
    "\U0001f600", "a\U0001f3c3\u200d\u2640\ufe0f b \U0001f1eb\U0001f1f7", "\U00020000\U0010ffff\ue000", "\ufffd \ufffd\ufffd",
    "\ufeffmark", "a\u00a0b\u00a0\u00a0c\u2003 d\u3000\u3000e\u200bf", "a\x85\x85b\u2028\u2029c\u180e\u180ed",
    "\x00\x01\x04\x06 \x0b\x0c\x1b[0m \x1c\x1d\x1f\x7f", "soft\u00adhyphen", "\u2581", "\u2581a \u2581\u2581b", "\u0120a \u010a", "<0x41> <0x0A>",
    "<s>", "<s>a</s>b", "a <s> b </s>  c", "<s><s> <unk>", "<s", "<|im_start|>user\nHi<|im_end|>\n", " <|endoftext|> x",
    "<|im_start|<|im_end|>>", "<|begin_of_text|>a<|eot_id|>", "<|start|>a<|message|>b<|return|>", "<think>\n\n</think>",
    "<bos><start_of_turn>a<end_of_turn><mask><table>", "<\uff5cUser\uff5c>a<\uff5cend\u2581of\u2581sentence\uff5c>",
    "a  <left>  b  <right> \n c <both> <both>d", "word sword words word_ word, \u00e9word (word)", "<long> <long><er> <long><e",
    "na\u00efve nai\u0308ve two words", "a" * 300, " " * 300 + "x", "\n" * 70, "=-" * 70,
]  # fmt: skip


def shuffled(count: int, pieces: int) -> list[str]:
    """Texts made of random cuts of the awkward ones, to meet boundaries that nobody thought of."""
    rng = random.Random(1)

    def cut() -> str:
        text = rng.choice(AWKWARD)
        start = rng.choice([0, rng.randint(0, len(text))])
        return text[start : start + rng.randint(1, 16)]

    return ["".join(cut() for _ in range(rng.randint(2, pieces))) for _ in range(count)]


def long_words() -> list[str]:
    """Words far longer than the window in which Baton merges."""
    rng = random.Random(2)
    runs = [
        unit * 5001
        for unit in [
            "a",
            " ",
            "\n",
            "ab",
            "-",
            "A",
            "7",
            "漢",
            "\U0001f600",
            " \n",
            "\x04",
        ]
    ]
    return runs + [
        "".join(rng.choices(letters, k=5000))
        for letters in ["ab", "etaoin", "=-*", " \t", "漢字の"]
    ]


def characters() -> list[str]:
    """Every character that Python's Unicode tables know, in settings that show how it is classed."""
    chars = [
        chr(c)
        for c in range(0x20000)
        if unicodedata.category(chr(c)) not in ("Cn", "Cs", "Co")
    ]
    chars = [c for c in chars if unicodedata.category(c) != "Lo" or ord(c) % 16 == 0]
    return [
        "".join(f"a{c}s {c}1" for c in chars[i : i + 64])
        for i in range(0, len(chars), 64)
    ]


def _message(role: str, content: Any, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def _call(call_id: str, name: str, arguments: Json) -> Json:
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(arguments)},
    }


_PAY = {
    "zone": {
        "type": "string",
        "description": "Where <b>it</b> goes & 'why'",
        "enum": ["süd", "北"],
    },
    "amount": {
        "type": "number",
        "description": "How much",
        "default": 1.0,
        "minimum": 1,
        "maximum": 1e21,
    },
    "memo": {"type": "array", "description": "Notes", "items": {"type": "string"}},
}
_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {
                "type": "object",
                "properties": properties,
                "required": list(properties)[:2],
            },
        },
    }
    for name, description, properties in [
        ("pay", 'Sends "money".', _PAY),
        ("now", "Tells the time.", {}),
    ]
]
_ASK = _message("user", "Pay 2.0 to the south.")
_PAID = _call(
    "call00001",
    "pay",
    {"zone": "süd", "amount": 2.0, "memo": ["a\nb"], "n": 2, "rush": True},
)
_TURNS = [
    _ASK,
    _message("assistant", "<think>\nHm.\n</think>\n\nDone. "),
    _message("user", " And {{ more }}?\n"),
]

CONVERSATIONS: dict[str, Json] = {
    "one turn": {"messages": [_message("user", "What is the capital of France?")]},
    "many turns": {"messages": _TURNS},
    "system": {"messages": [_message("system", "Be brief. \U0001f600\n"), *_TURNS]},
    "finished": {"messages": _TURNS[:2], "add_generation_prompt": False},
    **{
        name: {
            "messages": [*_TURNS, _message("assistant", begun)],
            "add_generation_prompt": False,
            "continue_final_message": True,
        }
        for name, begun in {
            "continued": "It is",
            "continued after a space": " Done. \n",
            "continued from nothing": "",
            "continued in reasoning": "<think>\nLet me",
            "continued after reasoning": "<think>Hm.</think>It is",
        }.items()
    },
    "no thinking": {
        "messages": [_ASK],
        "kwargs": {"enable_thinking": False, "reasoning_effort": "low"},
    },
    "same role twice": {"messages": [_ASK, _ASK]},
    "documents": {
        "messages": [_ASK],
        "documents": [{"title": "Fees", "text": "None."}],
    },
    "tools": {"messages": [_message("system", "Use tools."), _ASK], "tools": _TOOLS},
    "tool call": {
        "messages": [
            _ASK,
            _message("assistant", "", tool_calls=[_PAID]),
            _message("tool", '{"ok": true}', tool_call_id="call00001", name="pay"),
        ],
        "tools": _TOOLS,
    },
    "reasoning": {
        "messages": [
            _ASK,
            _message("assistant", "", reasoning="Pay first.", tool_calls=[_PAID]),
            _message("tool", "paid", tool_call_id="call00001"),
        ],
        "tools": _TOOLS,
    },
    "null content": {
        "messages": [
            _ASK,
            _message("assistant", None, tool_calls=[_PAID]),
            _message("tool", "paid", tool_call_id="call00001"),
        ],
        "tools": _TOOLS,
    },
    "two tool calls": {
        "messages": [
            _ASK,
            _message(
                "assistant",
                "Paying.",
                tool_calls=[_PAID, _call("call00002", "now", {})],
            ),
            _message("tool", "paid", tool_call_id="call00001", name="pay"),
            _message("tool", "noon", tool_call_id="call00002", name="now"),
            *_TURNS[1:],
        ],
        "tools": _TOOLS,
    },
}
