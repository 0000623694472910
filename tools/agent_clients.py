"""Runs the official anthropic client, and openai's responses client, against a router.

Usage: agent_clients.py ROUTER_URL KEY

Both check every reply and event against their own models.
"""

import json
import sys
from typing import Any, Literal

import anthropic
import openai
import pydantic
from anthropic.types import Message, MessageParam, ToolParam
from openai.types.responses import FunctionToolParam, Response

QUESTION = "What is the weather in Paris?"
FORECAST = "It is sunny in Paris."
CITY: dict[str, Any] = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
GREEDY = {"temperature": 0}


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]


def ask_messages(client: anthropic.Anthropic, **fields: Any) -> Message:
    """Asks whole and streamed, which must agree."""
    fields |= {"model": "m", "max_tokens": 40, "extra_body": GREEDY}
    whole: Message = client.messages.create(**fields)
    with client.messages.stream(**fields) as stream:
        streamed = stream.get_final_message()

    def gist(message: Message) -> object:
        kept = {"type", "text", "name", "input"}
        blocks = [block.model_dump(include=kept) for block in message.content]
        return blocks, message.stop_reason, message.usage.output_tokens

    assert gist(whole) == gist(streamed), (whole, streamed)
    return streamed


def messages_loop(client: anthropic.Anthropic) -> None:
    tools: list[ToolParam] = [{"name": "weather", "input_schema": CITY}]
    turns: list[MessageParam] = [{"role": "user", "content": QUESTION}]
    choice = {"type": "any", "disable_parallel_tool_use": True}
    first = ask_messages(client, messages=turns, tools=tools, tool_choice=choice)
    (call,) = first.content
    assert first.stop_reason == "tool_use" and call.type == "tool_use", first
    assert call.name == "weather" and Capital.model_validate(call.input), call

    result: Any = {"type": "tool_result", "tool_use_id": call.id, "content": FORECAST}
    turns.append({"role": "assistant", "content": first.content})
    turns.append({"role": "user", "content": [result]})
    last = ask_messages(client, messages=turns, tools=tools)
    assert last.content and last.usage.cache_read_input_tokens, last
    count = client.messages.count_tokens(model="m", messages=turns, tools=tools)
    read = last.usage.input_tokens + last.usage.cache_read_input_tokens
    assert count.input_tokens == read, (count, last)


def messages_prefill(client: anthropic.Anthropic) -> None:
    """Given the first word of its own answer, the model writes the rest."""
    asked = [{"role": "user", "content": "What is the capital of France?"}]
    whole = ask_messages(client, messages=asked)
    assert whole.stop_reason == "end_turn" and whole.content[0].type == "text", whole
    word, space, rest = whole.content[0].text.partition(" ")
    begun: Any = [*asked, {"role": "assistant", "content": word}]
    continued = ask_messages(client, messages=begun)
    (block,) = continued.content
    assert block.type == "text" and rest and block.text == space + rest, continued
    usage, count = continued.usage, client.messages.count_tokens
    read = usage.input_tokens + (usage.cache_read_input_tokens or 0)
    assert count(model="m", messages=begun).input_tokens == read, continued


def messages_format_and_errors(client: anthropic.Anthropic) -> None:
    fields: Any = {"model": "m", "max_tokens": 40}
    fields["messages"] = [{"role": "user", "content": "Name France's capital in JSON."}]
    parsed = client.messages.parse(**fields, output_format=Capital)
    assert isinstance(parsed.parsed_output, Capital), parsed
    for caller, more, kind in [
        (client.with_options(api_key="wrong"), {}, "authentication_error"),
        (client, {"inference_geo": "us"}, "invalid_request_error"),
    ]:
        try:
            caller.messages.create(**(fields | more))
        except anthropic.APIStatusError as error:
            assert error.response.json()["error"]["type"] == kind, error
        else:
            raise AssertionError(f"no {kind}")


def ask_responses(client: openai.OpenAI, **fields: Any) -> Response:
    """Asks whole and streamed, which must agree."""
    fields |= {"model": "m", "max_output_tokens": 40, "temperature": 0}
    whole: Response = client.responses.create(**fields)
    with client.responses.stream(**fields) as stream:
        ends = ("response.completed", "response.incomplete")
        (streamed,) = [e.response for e in stream if e.type in ends]  # type: ignore[union-attr]

    def gist(response: Response) -> object:
        kept = {"type", "name", "arguments", "status"}
        items = [item.model_dump(include=kept) for item in response.output]
        return items, response.output_text, response.status

    assert gist(whole) == gist(streamed), (whole, streamed)
    return streamed


def responses_loop(client: openai.OpenAI) -> None:
    tools: list[FunctionToolParam] = [
        {"type": "function", "name": "weather", "parameters": CITY, "strict": True}
    ]
    items: list[Any] = [{"role": "user", "content": QUESTION}]
    choice = {"type": "function", "name": "weather"}
    first = ask_responses(
        client, input=items, tools=tools, tool_choice=choice, parallel_tool_calls=False
    )
    (call,) = first.output
    assert first.status == "completed" and call.type == "function_call", first
    assert Capital.model_validate(json.loads(call.arguments)), call

    result = {"type": "function_call_output", "call_id": call.call_id}
    items += [*first.output, result | {"output": FORECAST}]
    last = ask_responses(client, input=items, tools=tools)
    assert last.output and last.usage and first.usage, last
    assert last.usage.input_tokens > first.usage.input_tokens, last


def responses_format_and_errors(client: openai.OpenAI) -> None:
    fields: Any = {"model": "m", "input": "Name France's capital in JSON."}
    parsed = client.responses.parse(**fields, text_format=Capital)
    assert isinstance(parsed.output_parsed, Capital), parsed
    try:
        client.responses.create(**fields, previous_response_id=parsed.id)
    except openai.BadRequestError as error:
        assert error.param == "previous_response_id", error
    else:
        raise AssertionError("a stored response was not refused")


def main() -> None:
    url, key = sys.argv[1:]
    options: Any = {"api_key": key, "max_retries": 0}
    options["_strict_response_validation"] = True
    for_messages = anthropic.Anthropic(base_url=url, **options)
    messages_loop(for_messages)
    messages_prefill(for_messages)
    messages_format_and_errors(for_messages)
    for_responses = openai.OpenAI(base_url=url + "/v1", **options)
    responses_loop(for_responses)
    responses_format_and_errors(for_responses)


if __name__ == "__main__":
    main()
