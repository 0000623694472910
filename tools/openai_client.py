"""Tries each request field with the official openai client, on SmolLM2-135M-Instruct.

Usage: openai_client.py ROUTER_URL WORKER_URL

The workers must allow a request's chat template, and order their queues by priority.
"""

import base64
import struct
import sys
import traceback
from collections import Counter

from openai_answers import Fields, Servers, send

FRANCE = "The capital of France is"
COUNT: Fields = {"prompt": "1, 2, 3, 4,", "temperature": 0, "max_tokens": 6}  # " 5, 6,"
STORY: Fields = {
    "prompt": "My favourite word is",
    "seed": 7,
    "max_tokens": 5,
    "ignore_eos": True,
}
CHAT: Fields = {
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "temperature": 0,
    "max_completion_tokens": 12,
}
END = 2  # the id of <|im_end|>


def check_models(s: Servers) -> None:
    assert [model.id for model in s.router.models.list()] == [
        "HuggingFaceTB/SmolLM2-135M-Instruct"
    ]


def check_chat(s: Servers) -> None:
    answer = s.ask(CHAT, logprobs=True, top_logprobs=3)
    choice = answer.only
    assert (
        "Paris" in choice.text
        and choice.finish == "stop"
        and choice.stop_reason is None
    )
    assert b"".join(choice.places) == (choice.text + "<|im_end|>").encode()
    assert len(choice.tokens) == answer.completion_tokens
    for token, logprob, top in zip(
        choice.tokens, choice.logprobs, choice.alternatives, strict=True
    ):
        assert len(top) == 3 and top[token] == logprob == max(top.values())
    parts = [
        {
            "role": "user",
            "content": [{"type": "text", "text": CHAT["messages"][0]["content"]}],
        }
    ]
    unused = {
        "user": "u",
        "conversation_params": {"conversation_id": "c"},
        "priority": 0.9,
    }
    assert (
        s.ask(
            CHAT | unused, messages=parts, spaces_between_special_tokens=False
        ).only.text
        == choice.text
    )


def check_prompt_lists_and_choices(s: Servers) -> None:
    first, second = s.ask(STORY, n=2), s.ask(STORY, n=2, prompt=FRANCE)
    assert first.choices[0] != first.choices[1] and first.completion_tokens == 10
    both = s.ask(STORY, n=2, prompt=[STORY["prompt"], FRANCE])
    assert both.choices == first.choices + second.choices
    assert (both.prompt_tokens, both.completion_tokens) == (
        first.prompt_tokens + second.prompt_tokens,
        20,
    )
    assert (
        len(
            {
                choice.text
                for choice in s.ask(
                    CHAT, n=3, temperature=5, seed=1, max_completion_tokens=2
                ).choices
            }
        )
        == 3
    )


def check_token_ids(s: Servers) -> None:
    ids = s.ask(COUNT, echo=True, max_tokens=0, detokenize=False).only.ids
    assert s.ask(COUNT, prompt=ids).only.text == " 5, 6,"
    assert [
        choice.text
        for choice in s.ask(COUNT, prompt=[ids, ids[:-3]], max_tokens=2).choices
    ] == [" 5", " 4"]
    packed = base64.b64encode(struct.pack(f"<{len(ids)}i", *ids)).decode()
    for given in ({"prompt_token_ids": ids}, {"prompt_token_ids_b64": packed}):
        assert s.ask(CHAT | given, max_completion_tokens=2).only.text == " 5"


def check_best_of(s: Servers) -> None:
    drawn = sorted(
        s.ask(STORY, n=4, logprobs=0).choices, key=lambda choice: -sum(choice.logprobs)
    )
    assert s.ask(STORY, n=2, best_of=4, logprobs=0).choices == drawn[:2]
    s.refuse("best_of", STORY, best_of=2, stream=True)


def check_echo(s: Servers) -> None:
    generated = s.ask(COUNT, echo=True, logprobs=2).only
    assert generated.text == "1, 2, 3, 4, 5, 6," == "".join(generated.tokens)
    assert generated.places == list(
        range(len(generated.text))
    )  # each token is one character
    assert generated.logprobs[0] is None and generated.alternatives[0] is None
    scored = s.ask(COUNT, prompt=generated.text, echo=True, logprobs=2, max_tokens=0)
    assert scored.only == generated and scored.completion_tokens == 0
    continued = s.ask(
        CHAT, echo=True, add_generation_prompt=False, max_completion_tokens=2
    ).only
    assert continued.text.startswith(CHAT["messages"][0]["content"])


def check_sampling(s: Servers) -> None:
    likeliest, drawn = s.ask(STORY, temperature=0), s.ask(STORY)
    assert drawn != likeliest
    for cut in ({"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}):
        assert s.ask(STORY | cut) == likeliest, cut
    assert s.ask(STORY, top_p=1e-6, top_p_min=1) == drawn
    assert s.ask(STORY, seed=2**63 + 7) == s.ask(STORY, seed=-(2**63) + 7) != drawn


def check_bias_and_repetition(s: Servers) -> None:
    biased = COUNT | {"logit_bias": {"1000": 100, "1001": 70}, "max_tokens": 2}
    assert s.ask(biased, detokenize=False).only.ids == [1000, 1000]
    assert s.ask(biased, detokenize=False, repetition_penalty=3).only.ids == [
        1000,
        1001,
    ]


def check_presence_and_frequency(s: Servers) -> None:
    """Log-probabilities are from before the penalties, so they predict each greedy pick."""
    prompt = "I like cats. You like cats. We like"
    request = COUNT | {"prompt": prompt, "echo": True, "logprobs": 20, "max_tokens": 8}
    texts = []
    for presence, frequency, ignored in ((0, 0, 0), (2, 0, 0), (0, 2, 0), (0, 2, 99)):
        answer = s.ask(
            request,
            presence_penalty=presence,
            frequency_penalty=frequency,
            prompt_ignore_length=ignored,
        )
        tokens, start = answer.only.tokens, min(ignored, answer.prompt_tokens)
        for i in range(answer.prompt_tokens, len(tokens)):
            seen = Counter(tokens[start:i])
            scores = {
                token: logprob - presence * (token in seen) - frequency * seen[token]
                for token, logprob in answer.only.alternatives[i].items()
            }
            assert scores[tokens[i]] == max(scores.values()), (tokens[: i + 1], scores)
        texts.append(answer.only.text)
    assert texts[1] != texts[0] != texts[2] != texts[3], texts


def check_stopping(s: Servers) -> None:
    stopped = s.ask(COUNT, stop=["never", ", 6"]).only
    assert (stopped.text, stopped.finish, stopped.stop_reason) == (" 5", "stop", ", 6")
    assert s.ask(COUNT, stop=",", include_stop_str_in_output=True).only.text == " 5,"
    assert s.ask(COUNT, stop=",", min_tokens=3).only.text == " 5, 6"
    assert (
        s.ask(COUNT, stop=" ", n=2, echo=True, logprobs=1).completion_tokens == 2
    )  # ends in the context phase
    comma = s.ask(COUNT, detokenize=False).only.ids[2]
    by_id = s.ask(COUNT, stop_token_ids=[comma]).only
    assert (by_id.text, by_id.stop_reason) == (" 5", comma)

    ending = COUNT | {"logit_bias": {str(END): 100}, "max_tokens": 3}
    assert s.ask(ending).completion_tokens == 1
    assert s.ask(ending, min_tokens=2).only.text == " 5"
    assert (
        s.ask(ending, ignore_eos=True, skip_special_tokens=False).only.text
        == "<|im_end|>" * 3
    )


def check_truncation(s: Servers) -> None:
    assert (
        s.ask(
            COUNT,
            truncate_prompt_tokens=5,
            echo=True,
            max_tokens=0,
            add_special_tokens=False,
        ).only.text
        == "3, 4,"
    )
    assert (
        s.ask(CHAT, truncate_prompt_tokens=9, max_completion_tokens=1).prompt_tokens
        == 9
    )


def check_templates(s: Servers) -> None:
    template = "{{ tools[0].function.parameters.properties | join(', ') }}, {{ documents[0].text }}, {{ last }},"
    tool = {"name": "count", "parameters": {"properties": {"9": {}, "8": {}, "7": {}}}}
    request = CHAT | {
        "chat_template": template,
        "chat_template_kwargs": {"last": 5},
        "tools": [{"type": "function", "function": tool}],
        "tool_choice": "auto",
        "documents": [{"text": "6"}],
    }
    got = s.ask(request, logprobs=True, max_completion_tokens=2).only
    want = s.ask(COUNT, prompt="9, 8, 7, 6, 5,", logprobs=0, max_tokens=2).only
    assert (got.text, got.logprobs) == (want.text, want.logprobs)


def check_cache_salt(s: Servers) -> None:
    usages = [
        send(s.router, CHAT | {"cache_salt": salt, "max_completion_tokens": 1}).usage
        for salt in "aab"
    ]
    assert [usage.prompt_tokens_details.cached_tokens for usage in usages] == [
        0,
        usages[0].prompt_tokens - 1,
        0,
    ]


def check_stream_options(s: Servers) -> None:
    stream = COUNT | {"stream": True, "max_tokens": 3}
    assert [chunk.usage for chunk in send(s.router, stream)] == [None] * 3
    chunks = list(
        send(s.router, stream | {"stream_options": {"continuous_usage_stats": True}})
    )
    assert [chunk.usage.completion_tokens for chunk in chunks] == [1, 2, 3, 3]
    assert (
        chunks[-2].choices[0].avg_decoded_tokens_per_iter == 1
        and not chunks[-1].choices
    )


def check_refusals(s: Servers) -> None:
    bad: Fields = {
        "n": 129,
        "top_p": 2,
        "temperature": "hot",
        "logit_bias": {"49152": 1},
        "prompt": [49152],
        "use_beam_search": True,
        "lora_request": {"lora_name": "a", "lora_int_id": 1},
        "no_such_field": 1,
    }
    for name, value in bad.items():
        s.refuse(name, COUNT | {name: value})
    s.refuse("tool_choice", CHAT, tool_choice="required")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
    s.refuse(
        "messages[0].content[0].type",
        CHAT,
        messages=[{"role": "user", "content": [image]}],
    )


def main() -> int:
    servers, failures = Servers(*sys.argv[1:]), 0
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            try:
                check(servers)
            except AssertionError:
                traceback.print_exc()
                failures += 1
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
