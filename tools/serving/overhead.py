"""Measures what telemetry costs when all of it is on."""

import json
import logging
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from figures import median_interval, table, verdict
from servers import Baton, Cluster, MeasureError, check_handed_over, get

log = logging.getLogger(__name__)

LIMIT = 0.02
# Short requests, since most of the telemetry is paid for by the request.
LOAD = ("--concurrency", 4, "--requests", 8, "--input", 16, "--output", 16)
WARM_UP = ("--requests", 1, "--input", 16, "--output", 2)
SCRAPE_SECONDS = 1


def measure(baton: Baton, starts: int, pairs: int) -> str:
    """Restarts both clusters often, since where memory lies changes speed.

    For the same reason the runs of one start are not independent, and count as one.
    """
    on: list[float] = []
    off: list[float] = []
    seen: Counter[str] = Counter()
    for start in range(starts):
        log.info("start %d of %d", start + 1, starts)
        with _watched_cluster(baton, seen) as watched, baton.cluster(1) as plain:
            for cluster in (watched, plain):
                baton.bench(cluster.router, *WARM_UP)
            runs: dict[bool, list[float]] = {True: [], False: []}
            for pair in range(start, start + pairs):
                for is_on in (True, False) if pair % 2 else (False, True):
                    with _scraping(watched, seen) if is_on else nullcontext():
                        runs[is_on].append(
                            _throughput(baton, watched if is_on else plain)
                        )
            on.append(median(runs[True]))
            off.append(median(runs[False]))
            for cluster in (watched, plain):
                check_handed_over(cluster)
    if missing := [name for name, count in seen.items() if not count]:
        raise MeasureError(f"telemetry was not fully on: no {', '.join(missing)}")
    return _report(on, off, seen)


def _report(on: list[float], off: list[float], seen: Counter[str]) -> str:
    cost, low, high = median_interval([1 - a / b for a, b in zip(on, off, strict=True)])
    rows = [
        [name, f"{median(runs):.1f}", f"{min(runs):.1f} to {max(runs):.1f}"]
        for name, runs in (("Off", off), ("Fully on", on))
    ]
    return (
        f"{table(['Telemetry', 'Output tokens/s, median', 'Range'], rows)}\n\n"
        f"Over {len(on)} starts, each with alternating runs of "
        f"`baton bench {' '.join(map(str, LOAD))}`, "
        f"the median cost is {cost:.1%} (95% interval {low:.1%} to {high:.1%}). "
        f"The limit of {LIMIT:.0%} is {verdict(low, high, LIMIT)}.\n\n"
        f"Collected: {', '.join(f'{count} {name}' for name, count in seen.items())}."
    )


def _throughput(baton: Baton, cluster: Cluster) -> float:
    summary = baton.bench(cluster.router, *LOAD)["runs"][0]["summary"]
    return float(summary["output_tokens_per_s"])


@contextmanager
def _watched_cluster(baton: Baton, seen: Counter[str]) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as folder, _span_sink(seen) as collector:
        both = {
            "return_perf_metrics": True,
            "perf_metrics_max_requests": 1000,
            "perf_metrics_output_dir": folder,
        }
        router = both | {"otlp_config": {"otlp_traces_endpoint": collector}}
        workers = both | {
            "enable_iter_perf_stats": True,
            "enable_iter_req_stats": True,
            "print_iter_log": True,
            "otlp_traces_endpoint": collector,
        }
        environment = {
            "TRTLLM_KVCACHE_TIME_OUTPUT_PATH": folder,
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
            # Spans must leave during the run that made them, not during the other side's.
            "OTEL_BSP_SCHEDULE_DELAY": "250",
        }
        with baton.cluster(1, router, workers, environment) as cluster:
            yield cluster
        for kind in ("jsonl", "csv"):
            files = Path(folder).rglob(f"*.{kind}")
            lines = sum(file.read_text().count("\n") for file in files)
            seen[f"lines of {kind.upper()}"] += lines


@contextmanager
def _span_sink(seen: Counter[str]) -> Iterator[str]:
    """Takes OTLP over HTTP, and only counts it."""
    seen["bytes of spans"] += 0

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            seen["bytes of spans"] += len(body)
            self.send_response(200)
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            """Keeps requests out of the log."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1/traces"
        finally:
            server.shutdown()


@contextmanager
def _scraping(cluster: Cluster, seen: Counter[str]) -> Iterator[None]:
    """Reads every metrics route, at once and then every second."""
    done = threading.Event()

    def scrape() -> None:
        while True:
            for url in (cluster.router, cluster.context, cluster.generation):
                seen["Prometheus scrapes"] += bool(get(f"{url}/prometheus/metrics"))
            for url in (cluster.context, cluster.generation):
                seen["step records"] += len(json.loads(get(f"{url}/metrics")))
            entries = json.loads(get(f"{cluster.router}/perf_metrics"))
            seen["`/perf_metrics` entries"] += len(entries)
            if done.wait(SCRAPE_SECONDS):
                return

    with ThreadPoolExecutor(1) as pool:
        scraper = pool.submit(scrape)
        try:
            yield
        finally:
            done.set()
        scraper.result()
