"""Compares what `baton bench` and aiperf measure on one server."""

import json
import logging
import random
import tempfile
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import mean

from figures import table
from servers import Baton, MeasureError, get, output_of

log = logging.getLogger(__name__)

# About a second of work, so that the milliseconds which a client spends count for little.
PROMPT_WORDS = 200
OUTPUT_TOKENS = 16
TOLERANCE = 0.05
WORDS = ("river", "house", "light", "small", "green", "paper", "road", "music", "time")
NAMES = (
    "TTFT, mean (ms)",
    "TTFT, median (ms)",
    "Output tokens/s",
    "Requests/s",
)


@dataclass(frozen=True)
class Reading:
    """One run's figures, in the order of NAMES."""

    mean_ttft_ms: float
    median_ttft_ms: float
    tokens_per_second: float
    requests_per_second: float


def measure(baton: Baton, aiperf: Path, rounds: int, requests: int) -> str:
    """Puts each run of aiperf between two of ours, which cancels a steady drift."""
    rng = random.Random(0)
    prompts = [" ".join(rng.choices(WORDS, k=PROMPT_WORDS)) for _ in range(requests)]
    # One thread leaves the clients a core. Without reuse, a prompt costs the same each time.
    no_reuse = ("--set", "kv_cache_config.enable_block_reuse=false")
    with baton.worker(1, *no_reuse) as url:
        ours, theirs = [_ours(baton, url, prompts)], []
        for _ in range(rounds):
            theirs.append(_theirs(aiperf, url, baton.model, prompts))
            ours.append(_ours(baton, url, prompts))
    rows = [
        _row(name, [astuple(r)[i] for r in ours], [astuple(r)[i] for r in theirs])
        for i, name in enumerate(NAMES)
    ]
    head = ["", "baton bench", "aiperf", "Difference", f"Within {TOLERANCE:.0%}"]
    return (
        f"One worker on one thread, and one client. Each run is the same {requests} "
        f"chats of {PROMPT_WORDS} words in and {OUTPUT_TOKENS} tokens out. The tools "
        f"take turns; cells give the mean, and each run.\n\n{table(head, rows)}"
    )


def _row(name: str, ours: list[float], theirs: list[float]) -> list[str]:
    difference = mean(ours) / mean(theirs) - 1
    cells = [
        f"{mean(runs):.4g} ({', '.join(f'{run:.4g}' for run in runs)})"
        for runs in (ours, theirs)
    ]
    agrees = "yes" if abs(difference) <= TOLERANCE else "no"
    return [name, *cells, f"{difference:+.1%}", agrees]


def _write(folder: str, key: str, prompts: list[str]) -> Path:
    path = Path(folder, "prompts.jsonl")
    lines = (json.dumps({key: p, "output_length": OUTPUT_TOKENS}) for p in prompts)
    path.write_text("\n".join(lines))
    return path


def _ours(baton: Baton, url: str, prompts: list[str]) -> Reading:
    log.info("baton bench")
    with tempfile.TemporaryDirectory() as folder:
        dataset = _write(folder, "prompt", prompts)
        result = baton.bench(url, "--dataset", dataset, "--endpoint", "chat")
    summary = result["runs"][0]["summary"]
    return Reading(
        summary["ttft_ms"]["mean"],
        summary["ttft_ms"]["p50"],
        summary["output_tokens_per_s"],
        summary["requests_per_s"],
    )


def _theirs(aiperf: Path, url: str, tokenizer: str, prompts: list[str]) -> Reading:
    log.info("aiperf")
    model = json.loads(get(f"{url}/v1/models"))["data"][0]["id"]
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "--url": url,
            "--model": model,
            "--tokenizer": tokenizer,
            "--endpoint-type": "chat",
            "--input-file": _write(folder, "text", prompts),
            "--custom-dataset-type": "single_turn",
            "--concurrency": 1,
            "--request-count": len(prompts),
            "--extra-inputs": json.dumps({"ignore_eos": True, "temperature": 0}),
            "--workers-max": 1,
            "--record-processors": 1,
            "--ui-type": "none",
            "--artifact-dir": Path(folder, "out"),
        }
        command: list[object] = [aiperf, "profile", "--streaming"]
        command += ["--use-server-token-count"]
        # By default it also polls the server, and ports where GPU exporters may be.
        command += ["--no-server-metrics", "--no-gpu-telemetry"]
        output_of(command + [word for pair in options.items() for word in pair])
        saved = json.loads(Path(folder, "out/profile_export_aiperf.json").read_text())
    if saved["request_count"]["avg"] != len(prompts):
        raise MeasureError(f"aiperf's requests failed: {saved.get('error_summary')}")
    return Reading(
        saved["time_to_first_token"]["avg"],
        saved["time_to_first_token"]["p50"],
        saved["output_token_throughput"]["avg"],
        saved["request_throughput"]["avg"],
    )
