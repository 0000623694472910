"""Measures how long prompts disturb running streams, for each way of using the cores."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import plot
from figures import table
from servers import Baton, Json, MeasureError, check_handed_over, free_ports, running

log = logging.getLogger(__name__)

CHUNKS = (16, 64, 512)
LONG_TOKENS = 768
MIX = ("--mix", "3:16:128", "--mix", f"1:{LONG_TOKENS}:8")
LLAMA_SLOTS = 12


@dataclass(frozen=True)
class Llama:
    """llama.cpp's server, the same model as a GGUF file, and more flags for it."""

    server: Path
    gguf: Path
    flags: Sequence[str]

    def serve(self, threads: int) -> AbstractContextManager[str]:
        """Yields the URL. No prompt recurs, so none is saved for later."""
        (port,) = free_ports(1)
        command = [str(self.server), "--model", str(self.gguf), "--offline"]
        command += ["--host", "127.0.0.1", "--port", str(port)]
        command += ["--threads", str(threads), "--parallel", str(LLAMA_SLOTS)]
        command += ["--ctx-size", str(1024 * LLAMA_SLOTS), "--cache-ram", "0"]
        return running([*command, *self.flags], port)


def measure(
    baton: Baton, llama: Llama | None, cores: int, load: Sequence[object], out: Path
) -> str:
    """Sends every server the same requests at the same times. Saves results in out."""
    servers: dict[str, AbstractContextManager[str]] = {
        "Context + generation": _disaggregated(baton, cores // 2)
    }
    for chunk in CHUNKS:
        flags = ("--max_num_tokens", str(chunk))
        servers[f"Aggregated, chunks of {chunk}"] = baton.worker(cores, *flags)
    if llama:
        servers["llama.cpp server"] = llama.serve(cores)
    out.mkdir(parents=True, exist_ok=True)
    runs = {}
    for name, server in servers.items():
        log.info("%s", name)
        with server as url:
            result = baton.bench(url, *MIX, *load, "--label", name)
        saved = out / f"{re.sub(r'[^a-z0-9]+', '-', name.lower())}.json"
        saved.write_text(json.dumps(result))
        runs[name] = result["runs"][0]
    check_same_work(runs)
    (out / "interference.svg").write_text(_plot(runs))
    command = " ".join(map(str, ("baton bench", *MIX, *load)))
    left_out = "" if llama else " llama.cpp was not measured: give --llama-server."
    return (
        f"`{command}`, on {cores} cores. Times are in ms.{left_out}\n\n{_table(runs)}\n\n"
        f"![Inter-token latency against TTFT, and goodput]({out / 'interference.svg'})"
    )


@contextmanager
def _disaggregated(baton: Baton, threads: int) -> Iterator[str]:
    with baton.cluster(threads) as cluster:
        yield cluster.router
        check_handed_over(cluster)


def check_same_work(runs: dict[str, Json]) -> None:
    """Allows for the odd first word that two prompts share by chance."""
    first = next(iter(runs.values()))["summary"]
    for name, run in runs.items():
        summary = run["summary"]
        computed = summary["input_tokens"] - summary["cached_tokens"]
        same_input = abs(computed / first["input_tokens"] - 1) < 0.01
        if not same_input or summary["output_tokens"] != first["output_tokens"]:
            raise MeasureError(f"{name} did other work than the first: {summary}")


def _median_ttft(run: Json, long: bool) -> float:
    samples = (s for s in run["samples"] if (s["input_tokens"] >= LONG_TOKENS) == long)
    return float(median(s["ttft_ms"] for s in samples))


def _table(runs: dict[str, Json]) -> str:
    head = ["Server", "ITL p50", "ITL p99", "Longest gap", "TTFT p50, short"]
    head += ["TTFT p50, long", "TTFT p99", "Tokens/s", "Good", "Goodput (requests/s)"]
    rows = []
    for name, run in runs.items():
        s = run["summary"]
        times = [s["itl_ms"][key] for key in ("p50", "p99", "max")]
        times += [
            _median_ttft(run, False),
            _median_ttft(run, True),
            s["ttft_ms"]["p99"],
        ]
        cells = [f"{value:,.0f}" for value in (*times, s["output_tokens_per_s"])]
        good = f"{s['good']} of {s['requests']}"
        rows.append([name, *cells, good, f"{s['goodput_per_s']:.2f}"])
    return table(head, rows)


def _plot(runs: dict[str, Json]) -> str:
    return plot.draw(
        [
            plot.Point(
                name,
                ttft_ms=run["summary"]["ttft_ms"]["p99"],
                itl_ms=run["summary"]["itl_ms"]["p99"],
                longest_gap_ms=run["summary"]["itl_ms"]["max"],
                goodput=run["summary"]["goodput_per_s"],
            )
            for name, run in runs.items()
        ]
    )
