"""Times a Baton worker through /v1/completions.

The client shares the worker's cores, so while the clock runs it only reads
sockets and notes the time. It parses afterwards.
"""

import json
import selectors
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from servers import MeasureError
from workload import Rates, Work, fresh_tokens

SILENCE_TIMEOUT_SECONDS = 600

# What each read of one socket returned, and when.
Reads = list[tuple[float, bytes]]


@dataclass(frozen=True)
class Arrival:
    """Tokens that one read brought, in seconds since the requests were sent."""

    seconds: float
    tokens: int


def measure(port: int, work: Work, vocabulary: int) -> Rates:
    """Runs work once, on fresh prompts."""
    requests = [_request(work, vocabulary) for _ in range(work.streams)]
    responses = _exchange(port, requests)
    streams = [_arrivals(reads, work) for reads in responses]
    rates = {}
    if "prefill" in work.phases:
        seconds = max(arrivals[0].seconds for arrivals in streams)
        rates["prefill"] = work.streams * work.prompt_tokens / seconds
    if "decode" in work.phases:
        rates["decode"] = _decode_rate(streams)
    return rates


def _request(work: Work, vocabulary: int) -> bytes:
    body = json.dumps(
        {
            "model": "m",
            "prompt": fresh_tokens(work.prompt_tokens, vocabulary),
            "max_tokens": work.steps + 1,  # the prefill gives the first token
            "temperature": 0,
            "ignore_eos": True,
            "detokenize": False,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
    )
    # An HTTP/1.0 response has no chunk framing, and ends when the socket closes.
    return (
        "POST /v1/completions HTTP/1.0\r\nHost: 127.0.0.1\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


def _exchange(port: int, requests: list[bytes]) -> list[Reads]:
    responses: list[Reads] = [[] for _ in requests]
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        sockets = []
        for reads in responses:
            sock = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(sock, selectors.EVENT_READ, (sock, reads))
            sockets.append(sock)
        start = time.perf_counter()
        for sock, request in zip(sockets, requests, strict=True):
            sock.sendall(request)
        while selector.get_map():
            ready = selector.select(SILENCE_TIMEOUT_SECONDS)
            if not ready:
                raise MeasureError(
                    f"Baton sent nothing for {SILENCE_TIMEOUT_SECONDS} s"
                )
            for key, _ in ready:
                sock, reads = key.data
                if data := sock.recv(1 << 16):
                    reads.append((time.perf_counter() - start, data))
                else:
                    selector.unregister(sock)
    return responses


def _arrivals(reads: Reads, work: Work) -> list[Arrival]:
    """Returns when a response's tokens came, having checked that it did the work."""
    whole = b"".join(data for _, data in reads).decode(errors="replace")
    if whole.split(maxsplit=2)[1:2] != ["200"] or "data: [DONE]" not in whole:
        raise MeasureError(f"Baton did not finish a request:\n{whole[-2000:]}")
    arrivals, usage, pending = [], None, b""
    for seconds, data in reads:
        *lines, pending = (pending + data).split(b"\n")
        tokens = 0
        for line in lines:
            if line.startswith(b"data: {"):
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    raise MeasureError(f"Baton failed a request: {event['error']}")
                tokens += sum(len(c.get("token_ids") or []) for c in event["choices"])
                usage = event.get("usage") or usage
        if tokens:
            arrivals.append(Arrival(seconds, tokens))
    _check_counts(usage or {}, sum(a.tokens for a in arrivals), work)
    return arrivals


def _check_counts(usage: dict[str, Any], generated: int, work: Work) -> None:
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    got = (usage.get("prompt_tokens"), cached, generated)
    want = (work.prompt_tokens, 0, work.steps + 1)
    if got != want:
        raise MeasureError(
            f"Baton's prompt, cached and generated token counts are {got}, not {want}"
        )


def _decode_rate(streams: list[list[Arrival]]) -> float:
    """Returns tokens per second over the time in which every stream is decoding.

    Each stream is timed between arrivals of its own. Counting all tokens between
    two instants would cut through a step at each end.
    """
    start = max(arrivals[0].seconds for arrivals in streams)
    end = min(arrivals[-1].seconds for arrivals in streams)
    rate = 0.0
    for arrivals in streams:
        inside = [a for a in arrivals if start <= a.seconds <= end]
        if len(inside) < 2:
            raise MeasureError("the streams hardly overlapped: raise --steps")
        tokens = sum(a.tokens for a in inside[1:])
        rate += tokens / (inside[-1].seconds - inside[0].seconds)
    return rate
