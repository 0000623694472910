"""Measures decoding with and without NGram drafts, beside llama.cpp's lookup decoding."""

import json
import logging
import random
import tempfile
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from figures import table
from servers import Baton, Json, MeasureError, counter, free_ports, running

DRAFT = 4
BATCH = 32
ADJECTIVES = [
    "old",
    "quiet",
    "narrow",
    "red",
    "distant",
    "small",
    "busy",
    "cold",
    "bright",
    "wooden",
]
PEOPLE = [
    "farmer",
    "pilot",
    "doctor",
    "teacher",
    "painter",
    "sailor",
    "baker",
    "judge",
    "nurse",
    "miner",
]
VERBS = [
    "found",
    "sold",
    "painted",
    "repaired",
    "carried",
    "opened",
    "measured",
    "hid",
    "lost",
    "cleaned",
]
THINGS = [
    "boat",
    "lamp",
    "door",
    "basket",
    "clock",
    "wagon",
    "letter",
    "ladder",
    "mirror",
    "kettle",
]
PLACES = [
    "harbor",
    "village",
    "station",
    "forest",
    "market",
    "bridge",
    "valley",
    "school",
    "mill",
    "tower",
]

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def sentences(draw: random.Random, count: int) -> list[str]:
    """Returns text that no server has seen."""
    pick = draw.choice
    return [
        f"The {pick(ADJECTIVES)} {pick(PEOPLE)} {pick(VERBS)} a {pick(ADJECTIVES)} "
        f"{pick(THINGS)} near the {pick(PLACES)} in {draw.randrange(1700, 2000)}."
        for _ in range(count)
    ]


def repeat(draw: random.Random) -> Json:
    """Asks for a copy."""
    text = sentences(draw, 10)
    prompt = f"Text:\n{' '.join(text)}\n\nThe same text again:\n{text[0]}"
    return {"prompt": prompt, "temperature": 0, "max_tokens": 96}


def edit(draw: random.Random) -> Json:
    """Asks for a function again, with one name changed."""
    lines = [
        f"    {draw.choice(THINGS)}_{place} = data.{draw.choice(VERBS)}"
        f'("{draw.choice(PEOPLE)}", {draw.randrange(100)})\n'
        for place in draw.sample(PLACES, 9)
    ]
    before = f"def load(data):\n{''.join(lines)}"
    begun = f"def load(source):\n{lines[0]}".replace("data", "source")
    prompt = f"{before}\n# The same function, with data renamed to source:\n{begun}"
    return {"prompt": prompt.rstrip(), "temperature": 0, "max_tokens": 96}


def noise(draw: random.Random) -> Json:
    """Samples so widely that nothing comes twice."""
    wide = {"temperature": 2, "top_k": 0, "top_p": 1, "min_p": 0, "max_tokens": 96}
    return {"prompt": sentences(draw, 1)[0], "seed": draw.randrange(1 << 30), **wide}


def story(draw: random.Random) -> Json:
    """Asks for ordinary new text."""
    return noise(draw) | {"temperature": 0.8, "max_tokens": 48}


@dataclass(frozen=True)
class Case:
    """A kind of request, how many run at once, and the least ratio that is wanted."""

    name: str
    request: Callable[[random.Random], Json]
    streams: int
    wanted: float


CASES = [
    Case("Repeats its prompt", repeat, 1, 2),
    Case("Edits its prompt", edit, 1, 2),
    Case("No draft matches", noise, 1, 0.97),
    Case(f"New text, batch of {BATCH}", story, BATCH, 0.97),
]


def complete(url: str, body: Json) -> tuple[float, float, str]:
    """Returns the times of the first and last chunks, and the text."""
    body = body | {"model": "m", "stream": True, "ignore_eos": True}
    headers = {"Content-Type": "application/json"}
    call = urllib.request.Request(
        f"{url}/v1/completions", json.dumps(body).encode(), headers
    )
    with _direct.open(call, timeout=300) as response:
        chunks = [
            (time.perf_counter(), x) for x in response if x.startswith(b"data: {")
        ]
    choices = [c for _, x in chunks for c in json.loads(x[6:]).get("choices", [])]
    if not choices or choices[-1]["finish_reason"] != "length":
        raise MeasureError(f"{url} ended a stream early")
    return chunks[0][0], chunks[-1][0], "".join(c["text"] for c in choices)


def rate(url: str, bodies: list[Json]) -> tuple[float, list[str]]:
    """Returns the tokens a second from the first token on, and the texts."""
    with ThreadPoolExecutor(len(bodies)) as pool:
        firsts, lasts, texts = zip(
            *pool.map(lambda body: complete(url, body), bodies), strict=True
        )
    tokens = sum(body["max_tokens"] - 1 for body in bodies)
    return tokens / (max(lasts) - min(firsts)), list(texts)


def compare(plain: str, drafting: str, case: Case, rounds: int, exact: bool) -> Json:
    """Gives two servers the same fresh prompts, in alternating order."""
    draw = random.Random(case.name)
    rates: dict[str, list[float]] = {plain: [], drafting: []}
    for turn in range(rounds):
        bodies, texts = [case.request(draw) for _ in range(case.streams)], []
        for url in sorted(rates, reverse=bool(turn % 2)):
            speed, text = rate(url, bodies)
            rates[url].append(speed)
            texts.append(text)
        if exact and texts[0] != texts[1]:
            raise MeasureError(f"{case.name}: drafts changed the text")
    ratios = [b / a for a, b in zip(rates[plain], rates[drafting], strict=True)]
    logging.getLogger(__name__).info(
        "%s: %s", case.name, " ".join(f"{ratio:.2f}" for ratio in ratios)
    )
    figures = {"plain": rates[plain], "drafts": rates[drafting], "ratio": ratios}
    return {name: median(values) for name, values in figures.items()}


def _cells(result: Json) -> list[str]:
    return [
        f"{result['plain']:.0f}",
        f"{result['drafts']:.0f}",
        f"{result['ratio']:.2f}",
    ]


def _counts(url: str) -> list[float]:
    prefix = "trtllm_spec_decode_num_"
    return [counter(url, f"{prefix}{x}_tokens_total") for x in ("accepted", "draft")]


def _baton_rows(baton: Baton, threads: int, rounds: int) -> list[list[str]]:
    rows = []
    with ExitStack() as stack:
        file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".yaml"))
        drafts = {"decoding_type": "NGram", "max_draft_len": DRAFT}
        print(json.dumps({"speculative_config": drafts}), file=file, flush=True)
        flags = ("--served_model_name", "m")
        plain = stack.enter_context(baton.worker(threads, *flags))
        url = stack.enter_context(baton.worker(threads, *flags, "--config", file.name))
        for case in CASES:
            before = _counts(url)
            result = compare(plain, url, case, rounds, exact=True)
            kept, made = (b - a for a, b in zip(before, _counts(url), strict=True))
            met = "met" if result["ratio"] >= case.wanted else "missed"
            goal = f"{case.wanted}: {met}"
            rows.append([case.name, *_cells(result), goal, f"{kept:.0f} of {made:.0f}"])
    return rows


def _llama_rows(
    program: Path, gguf: Path, threads: int, rounds: int
) -> list[list[str]]:
    command = [str(program), "-m", str(gguf), "-t", str(threads), "--host", "127.0.0.1"]
    command += ["-np", str(BATCH), "-c", str(BATCH * 512)]
    lookup = ["--spec-type", "ngram-simple", "--spec-draft-n-max", str(DRAFT)]
    lookup += [
        "--spec-ngram-simple-size-n",
        "3",
        "--spec-ngram-simple-size-m",
        str(DRAFT),
    ]
    with ExitStack() as stack:
        plain, drafting = (
            stack.enter_context(running([*command, "--port", str(port), *flags], port))
            for port, flags in zip(free_ports(2), ([], lookup), strict=True)
        )
        return [_cells(compare(plain, drafting, c, rounds, exact=False)) for c in CASES]


def measure(
    baton: Baton, llama: tuple[Path, Path] | None, threads: int, rounds: int
) -> str:
    """Returns the table of docs/speculation.md. llama is its server and its model."""
    head = ["Text", "Plain", "NGram", "Ratio", "Goal", "Drafts accepted"]
    rows = _baton_rows(baton, threads, rounds)
    if llama:
        head += ["llama.cpp", "With lookup", "Ratio"]
        peer = _llama_rows(*llama, threads, rounds)
        rows = [ours + theirs for ours, theirs in zip(rows, peer, strict=True)]
    return (
        f"{table(head, rows)}\n\nTokens a second from the first token on, with drafts "
        f"of {DRAFT} and threads: {threads}. Medians of {rounds} pairs of fresh prompts."
    )
