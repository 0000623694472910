"""Goodput on the mixed workload, against llama.cpp's server, on the real model."""

import logging
import random
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf_convert
import interference
import targets
from gguf import GGMLQuantizationType
from huggingface_hub import snapshot_download
from results import Cell, Results
from servers import Baton, Json, version
from workload import REAL_MODEL, STANDARD_SIZES

log = logging.getLogger(__name__)

PEER = "llama.cpp's server"
LIMITS = ("--max_ttft", "5s", "--max_itl", "100ms")

# Starts a server that computes at most so many tokens in a step, and yields its URL.
Server = Callable[[int], AbstractContextManager[str]]


def measure(args: Namespace, results: Results) -> None:
    """Gives each side its best chunk size, and then lets them take turns."""
    model = _real_model(args.cache)
    baton = Baton(args.baton, str(model))

    def ours(chunk: int) -> AbstractContextManager[str]:
        return baton.worker(args.threads, "--max_num_tokens", str(chunk))

    def theirs(chunk: int) -> AbstractContextManager[str]:
        flags = ["--batch-size", str(chunk), "--ubatch-size", str(chunk)]
        return interference.Llama(args.llama_server, model, flags).serve(args.threads)

    def run(server: Server, chunk: int, seed: int) -> Json:
        load = ("--requests", args.requests, "--rate", args.rate, "--seed", seed)
        with server(chunk) as url:
            result: Json = baton.bench(url, *interference.MIX, *load, *LIMITS)["runs"][
                0
            ]
        log.info("  chunks of %d: %.2f", chunk, _goodput(result))
        return result

    servers = {PEER: theirs, "Baton": ours}
    chunks = {name: args.chunks[0] for name in servers}
    if len(args.chunks) > 1:
        for name, server in servers.items():
            log.info("goodput of %s", name)
            tried = {chunk: _goodput(run(server, chunk, 1)) for chunk in args.chunks}
            chunks[name] = max(tried, key=tried.__getitem__)

    cell = _cell(args, chunks)
    while targets.needs_another_pair(cell, args.pairs):
        log.info("goodput of %s", " and of ".join(servers))
        seed = random.randrange(2, 1 << 31)
        runs = {name: run(servers[name], chunks[name], seed) for name in servers}
        interference.check_same_work(runs)
        cell.baton.append(_goodput(runs["Baton"]))
        cell.peers[PEER].append(_goodput(runs[PEER]))
        results.put(cell)


def _goodput(run: Json) -> float:
    return float(run["summary"]["goodput_per_s"])


def _cell(args: Namespace, chunks: dict[str, int]) -> Cell:
    sizes = STANDARD_SIZES["goodput"].items()
    return Cell(
        "small",
        "16-bit",
        "goodput",
        work=f"good requests a second, of {args.requests} at {args.rate:g} a second",
        is_standard=all(getattr(args, name) == size for name, size in sizes),
        baton_build=version(args.baton),
        settings={name: f"weights f16, chunks of {c}" for name, c in chunks.items()},
        peers={PEER: []},
    )


def _real_model(cache: Path) -> Path:
    """Returns the real model as an F16 file. llama.cpp's server needs a tokenizer."""
    path = cache / f"{Path(REAL_MODEL).name}-f16.gguf"
    if not path.exists():
        files = ["config.json", "tokenizer*.json", "model.safetensors"]
        folder = Path(snapshot_download(REAL_MODEL, allow_patterns=files))
        cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=cache) as scratch:
            draft = Path(scratch, path.name)
            gguf_convert.convert(
                folder, draft, lambda _: GGMLQuantizationType.F16, "smollm"
            )
            draft.replace(path)
    return path
