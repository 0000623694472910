"""Times token masks in Baton, llguidance and XGrammar, on one thread and on the same tokens.

Each schema is compiled afresh, and its valid instances are then followed token by token. A
mask's time includes taking the token before it. Only instances that all engines admit count.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import xgrammar
from text_sources import tokenizers
from transformers import AutoTokenizer


@dataclass
class Case:
    """A schema, and the tokens of its valid instances."""

    schema: str
    instances: list[list[int]]


@dataclass
class Times:
    """One engine's microseconds for a case. An instance that it does not admit has none."""

    compile: float
    instances: list[list[float]]


# A peer compiles a schema into a function that starts an output. That returns the two timed
# calls: one that fills the mask, and one that takes a token and says whether it fits.
Steps = tuple[Callable[[], object], Callable[[int], bool]]
Peer = Callable[[str], Callable[[], Steps]]


def read_cases(path: Path, every: int, tokenizer: Any) -> list[Case]:
    """Tokenize the valid instances of one schema in every so many."""
    cases = []
    for line in path.read_text().splitlines()[::every]:
        entry = json.loads(line)
        texts = [
            json.dumps(test["data"], ensure_ascii=False)
            for test in entry["tests"]
            if test["valid"]
        ]
        instances = [
            [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]
            for text in texts
        ]
        cases.append(Case(json.dumps(entry["schema"]), instances))
    return cases


def llguidance_peer(tokenizer: Any) -> Peer:
    """Fill masks through a raw pointer, which is llguidance's quickest way from Python."""
    vocabulary = llguidance.hf.from_tokenizer(tokenizer)
    mask = xgrammar.allocate_token_bitmask(1, vocabulary.vocab_size)

    def compile_schema(schema: str) -> Callable[[], Steps]:
        matcher = llguidance.LLMatcher(
            vocabulary,
            llguidance.LLMatcher.grammar_from_json_schema(schema),
            log_level=0,
        )
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        pointer, size = mask.data_ptr(), 4 * mask.numel()

        def start() -> Steps:
            own = matcher.deep_copy()
            return lambda: own.unsafe_compute_mask_ptr(pointer, size), own.consume_token

        return start

    return compile_schema


def xgrammar_peer(tokenizer: Any) -> Peer:
    """Keep XGrammar's defaults. They allow no unlisted properties, and are its quickest."""
    info = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
    compiler = xgrammar.GrammarCompiler(info, max_threads=1)
    mask = xgrammar.allocate_token_bitmask(1, info.vocab_size)

    def compile_schema(schema: str) -> Callable[[], Steps]:
        compiled = compiler.compile_json_schema(schema)

        def start() -> Steps:
            own = xgrammar.GrammarMatcher(compiled)
            return lambda: own.fill_next_token_bitmask(mask), own.accept_token

        return start

    return compile_schema


def follow(steps: Steps, ids: list[int]) -> list[float]:
    """Time each token's mask, or return nothing if a token does not fit."""
    fill, take = steps
    times = []
    for token in ids:
        began = time.perf_counter()
        fill()
        if not take(token):
            return []
        times.append((time.perf_counter() - began) * 1e6)
    return times


def run_peer(peer: Peer, case: Case) -> Times:
    """Compile one schema and follow its instances."""
    began = time.perf_counter()
    try:
        start = peer(case.schema)
    except (ValueError, RuntimeError):
        return Times(0, [[] for _ in case.instances])
    return Times(
        (time.perf_counter() - began) * 1e6,
        [follow(start(), ids) for ids in case.instances],
    )


def run_baton(binary: Path, folder: Path, end: int, cases: list[Case]) -> list[Times]:
    """Run BenchmarkMasks of the grammar package's test binary."""
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch, "work.json")
        work.write_text(
            json.dumps(
                {
                    "tokenizer": str(folder),
                    "end": end,
                    "cases": [asdict(case) for case in cases],
                }
            )
        )
        command = [
            str(binary),
            "-test.run=^$",
            "-test.bench=^BenchmarkMasks$",
            "-test.benchtime=1x",
            "-test.cpu=1",
        ]
        subprocess.run(
            command,
            env={**os.environ, "BATON_MASK_WORK": str(work)},
            check=True,
            stdout=subprocess.DEVNULL,
        )
        return [Times(**one) for one in json.loads(Path(f"{work}.baton").read_text())]


def report(results: dict[str, list[Times]]) -> None:
    """Print a Markdown table over the instances that every engine admits."""
    everyone = list(results.values())
    pairs = [
        (i, j) for i, case in enumerate(everyone[0]) for j in range(len(case.instances))
    ]
    shared = [
        (i, j) for i, j in pairs if all(engine[i].instances[j] for engine in everyone)
    ]
    print(
        f"{len(everyone[0])} schemas; {len(shared)} of {len(pairs)} instances are admitted by all\n"
    )
    print(
        "| Engine | Instances admitted | Mean mask, µs | Median | 99th percentile | Mean compile, ms |\n"
        + "| --- " * 6
        + "|"
    )
    for name, cases in results.items():
        masks = sorted(one for i, j in shared for one in cases[i].instances[j])
        admitted = sum(bool(cases[i].instances[j]) for i, j in pairs)
        compiling = (
            statistics.fmean(cases[i].compile for i in {i for i, _ in shared}) / 1000
        )
        spread = f"{statistics.fmean(masks):.1f} | {statistics.median(masks):.1f} | {masks[len(masks) * 99 // 100]:.0f}"
        print(f"| {name} | {admitted} | {spread} | {compiling:.1f} |")


def main() -> None:
    """Run all engines, one after another."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--binary",
        type=Path,
        required=True,
        help="made by go test -c ./internal/engine/grammar",
    )
    parser.add_argument(
        "--cache",
        type=Path,
        required=True,
        help="the folder that tokenizers are fetched into",
    )
    parser.add_argument(
        "--tokenizer", default="llama3_1", help="a name in text_sources.py"
    )
    parser.add_argument(
        "--schemas",
        type=Path,
        required=True,
        help="JSONSchemaBench's cases, one to a line",
    )
    parser.add_argument(
        "--every", type=int, default=1, help="take one schema in this many"
    )
    args = parser.parse_args()
    folder = tokenizers(args.cache)[args.tokenizer]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    cases = read_cases(args.schemas, args.every, tokenizer)
    peers = {
        f"llguidance {version('llguidance')}": llguidance_peer(tokenizer),
        f"XGrammar {version('xgrammar')}": xgrammar_peer(tokenizer),
    }
    results = {"Baton": run_baton(args.binary, folder, tokenizer.eos_token_id, cases)}
    results |= {
        name: [run_peer(peer, case) for case in cases] for name, peer in peers.items()
    }
    print(f"{len(tokenizer)} tokens; ", end="")
    report(results)


if __name__ == "__main__":
    main()
