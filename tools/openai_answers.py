"""Sends one request in every way through the official client, and wants one answer."""

import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import openai

Fields = dict[str, Any]


@dataclass
class Choice:
    """A choice, whole or joined from chunks. The last four have an entry for each token."""

    text: str = ""
    finish: str | None = None
    stop_reason: str | int | None = None
    ids: list[int] = field(default_factory=list)
    tokens: list[str] = field(default_factory=list)
    logprobs: list[Any] = field(default_factory=list)
    alternatives: list[Any] = field(default_factory=list)
    places: list[Any] = field(
        default_factory=list
    )  # text_offset, or for chat the bytes

    def add(self, part: Any) -> None:
        assert self.finish is None, f"a chunk follows the last: {part}"
        assert "disaggregated_params" not in part.model_extra, part
        self.finish, self.stop_reason = (
            part.finish_reason,
            part.model_extra.get("stop_reason"),
        )
        self.ids += part.model_extra.get("token_ids") or []
        message = getattr(part, "message", None) or getattr(part, "delta", None)
        self.text += (message.content or "") if message else part.text
        if part.logprobs and message:
            for entry in part.logprobs.content:
                self.tokens.append(entry.token)
                self.logprobs.append(entry.logprob)
                self.alternatives.append(
                    {top.token: top.logprob for top in entry.top_logprobs}
                )
                self.places.append(bytes(entry.bytes))
        elif part.logprobs:
            self.tokens += part.logprobs.tokens
            self.logprobs += part.logprobs.token_logprobs
            self.alternatives += part.logprobs.top_logprobs
            self.places += part.logprobs.text_offset


@dataclass
class Answer:
    choices: list[Choice]
    prompt_tokens: int
    completion_tokens: int

    @property
    def only(self) -> Choice:
        (choice,) = self.choices
        return choice


def send(client: openai.OpenAI, fields: Fields) -> Any:
    """Passes OpenAI's fields as the client's own arguments, and the rest in extra_body."""
    create: Callable[..., Any] = client.completions.create
    if "messages" in fields:
        create = client.chat.completions.create
    own = {
        name: value
        for name, value in fields.items()
        if name in inspect.signature(create).parameters
    }
    return create(
        model="any",
        **own,
        extra_body={name: value for name, value in fields.items() if name not in own},
    )


def read(client: openai.OpenAI, fields: Fields) -> Answer:
    response = send(client, fields)
    chunks = list(response) if fields.get("stream") else [response]
    assert len({chunk.id for chunk in chunks}) == 1
    choices: dict[int, Choice] = {}
    for chunk in chunks:
        for part in chunk.choices:
            choices.setdefault(part.index, Choice()).add(part)
    assert all(choice.finish for choice in choices.values()), choices
    usage = chunks[-1].usage
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    return Answer(
        [choices[i] for i in range(len(choices))],
        usage.prompt_tokens,
        usage.completion_tokens,
    )


class Servers:
    """A router, and one aggregated worker of the same model."""

    def __init__(self, router_url: str, worker_url: str) -> None:
        self.router, self.worker = (
            openai.OpenAI(
                base_url=url + "/v1", api_key="none", max_retries=0, timeout=120
            )
            for url in (router_url, worker_url)
        )

    def ask(self, request: Fields, **more: Any) -> Answer:
        """Returns the answer, which the router gives streamed and not, and the worker too."""
        fields = request | more
        ways = [(self.worker, fields), (self.router, fields)]
        if "best_of" not in fields:
            ways.append(
                (
                    self.router,
                    fields
                    | {"stream": True, "stream_options": {"include_usage": True}},
                )
            )
        with ThreadPoolExecutor() as pool:
            want, *others = pool.map(lambda way: read(*way), ways)
        for got in others:
            assert got == want, f"{fields}\nthe router: {got}\none worker: {want}"
        return want

    def refuse(self, param: str, request: Fields, **more: Any) -> None:
        for stream in (False, True):
            try:
                send(self.router, {"stream": stream} | request | more)
            except openai.BadRequestError as error:
                assert error.param == param and error.type == "invalid_request_error", (
                    error.body
                )
            else:
                raise AssertionError(f"{more} was not refused")
