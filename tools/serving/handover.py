"""Measures what the router and the hand-over add to TTFT when the prefix is warm."""

from statistics import median

from figures import median_interval, table, verdict
from servers import Baton, MeasureError, check_handed_over

LIMIT_MS = 3
PREFIX_TOKENS = 512
NEW_TOKENS = 8
REQUESTS = 4
# One seed keeps one prefix. With a single output token, nothing would be handed over.
LOAD = (
    *("--seed", 1, "--prefix", PREFIX_TOKENS, "--input", NEW_TOKENS),
    *("--output", 2, "--requests", REQUESTS),
)


def measure(baton: Baton, threads: int, pairs: int) -> str:
    """Asks the same context worker directly and through the router, in turn."""
    with baton.cluster(threads) as cluster:
        baton.bench(cluster.router, *LOAD)
        cold_bytes = check_handed_over(cluster)
        runs: dict[str, list[float]] = {cluster.context: [], cluster.router: []}
        for pair in range(pairs):
            for url in sorted(runs, reverse=bool(pair % 2)):
                runs[url].append(_warm_ttft_ms(baton, url))
        moved = (check_handed_over(cluster) - cold_bytes) / pairs / REQUESTS
    direct, routed = runs.values()
    added, low, high = median_interval(
        [a - b for a, b in zip(routed, direct, strict=True)]
    )
    rows = [
        ["The context worker alone", f"{median(direct):.2f}"],
        ["Router, context worker and generation worker", f"{median(routed):.2f}"],
    ]
    return (
        f"{table(['Path', 'TTFT, median (ms)'], rows)}\n\n"
        f"Prompts are {PREFIX_TOKENS} cached tokens and {NEW_TOKENS} more, with threads: "
        f"{threads} on each worker. At most {moved / 1000:.0f} kB of KV moved for each. "
        f"Over {pairs} alternating pairs of {REQUESTS} requests, router and hand-over "
        f"add {added:.2f} ms (95% interval {low:.2f} to {high:.2f}). "
        f"The limit of {LIMIT_MS} ms is {verdict(low, high, LIMIT_MS)}."
    )


def _warm_ttft_ms(baton: Baton, url: str) -> float:
    run = baton.bench(url, *LOAD)["runs"][0]
    if any(s.get("cached_tokens", 0) < PREFIX_TOKENS for s in run["samples"]):
        raise MeasureError("the prefix was not in the cache")
    return float(run["summary"]["ttft_ms"]["p50"])
