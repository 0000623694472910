"""Runs a tool-calling loop with the official openai client, on SmolLM2-135M-Instruct.

Usage: openai_tools.py ROUTER_URL WORKER_URL

That model was not trained for tools, so the loop forces its calls and the form of its answer.
Each turn must be the same whole and streamed through the router, and on a worker alone.
"""

import sys
from typing import Any, Literal

import openai
import pydantic
from openai.types.chat import ParsedChatCompletionMessage


class Weather(pydantic.BaseModel):
    """Tells the weather in a city."""

    city: Literal["Paris", "Zürich"]
    unit: Literal["celsius", "fahrenheit"]


class Alarm(pydantic.BaseModel):
    """Sets an alarm."""

    hour: int = pydantic.Field(ge=0, le=23)


class Report(pydantic.BaseModel):
    sky: Literal["sunny", "rainy"]


TOOLS = [openai.pydantic_function_tool(Weather), openai.pydantic_function_tool(Alarm)]


def turn(
    router: openai.OpenAI, worker: openai.OpenAI, **fields: Any
) -> ParsedChatCompletionMessage[Any]:
    """The client checks each call's arguments against its tool's model."""
    fields |= {"model": "any", "tools": TOOLS, "temperature": 0, "max_tokens": 100}
    with router.chat.completions.stream(**fields) as stream:
        streamed = stream.get_final_completion()
    answers = [streamed] + [
        c.chat.completions.parse(**fields) for c in (router, worker)
    ]
    said = [
        (
            choice.finish_reason,
            choice.message.content or "",
            [
                call.function.parsed_arguments
                for call in choice.message.tool_calls or []
            ],
        )
        for (choice,) in (answer.choices for answer in answers)
    ]
    assert said[0] == said[1] == said[2], said
    finish, _, calls = said[0]
    assert finish == ("tool_calls" if calls else "stop"), said[0]
    return streamed.choices[0].message


def main(router_url: str, worker_url: str) -> None:
    router, worker = (
        openai.OpenAI(base_url=url + "/v1", api_key="none", max_retries=0)
        for url in (router_url, worker_url)
    )
    messages: list[Any] = [{"role": "user", "content": "What is the weather in Paris?"}]
    weather = {"type": "function", "function": {"name": "Weather"}}
    ids = set()
    for choice, kinds in [(weather, (Weather,)), ("required", (Weather, Alarm))]:
        message = turn(
            router,
            worker,
            messages=messages,
            tool_choice=choice,
            parallel_tool_calls=False,
        )
        (call,) = message.tool_calls or []
        assert isinstance(call.function.parsed_arguments, kinds), call
        ids.add(call.id)
        result = "It is sunny, and 21 degrees."
        messages += [
            message,
            {"role": "tool", "tool_call_id": call.id, "content": result},
        ]
    assert len(ids) == 2
    messages.append({"role": "user", "content": "Is it sunny or rainy?"})
    last = turn(
        router, worker, messages=messages, tool_choice="none", response_format=Report
    )
    assert not last.tool_calls and isinstance(last.parsed, Report), last


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
