"""Measures one Baton worker beside llama.cpp, with the same threads and work.

Both run random 16-bit weights on fresh random prompts. A short search first finds
llama.cpp's best settings for each piece of work; then the two take turns. Baton
is timed through HTTP, sampling included, and llama.cpp without either.

Tables go to standard output and progress to standard error. The exit status is
non-zero only if a run failed. Use a quiet machine.
"""

import logging
import signal
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path
from statistics import median

import client
import host
import huggingface_hub
import options
import report
import worker
from peer import CHOICES, Peer, calibrate
from peer_programs import Program, Programs
from report import Comparison, Footprint
from workload import SHAPES, BenchError, Shape, Work

log = logging.getLogger(__name__)

PAIRS = 5
CLOSE_MARGIN = 0.10
CLOSE_PAIRS = 10
READY_STARTS = 5
# Long enough for one side's threads to stop spinning before the other is timed.
SETTLE_SECONDS = 0.2
# Decode steps, chosen so that a run takes seconds on two cores.
STEPS = {
    "small": {"one": 96, "many": 32},
    "1B": {"one": 32, "many": 16},
}
WARM_UP = Work(streams=1, prompt_tokens=8, steps=0)


def make_peer(args: Namespace) -> Peer:
    if not args.llama_bin:
        # Imported here, so that --llama-bin does not need the compiled package.
        from peer_binding import Binding

        return Binding(args.threads, args.cache)
    peer = Programs(
        Program(args.llama_bin / "llama-bench", args.llama_bench_args),
        Program(args.llama_bin / "llama-batched-bench", args.llama_batched_args),
        args.threads,
        args.cache,
    )
    if not peer.can_choose_unified_kv:
        if "on" not in args.kv_unified:
            raise BenchError("--llama-kv-unified: this build's KV is always unified")
        args.kv_unified = ["on"]
    return peer


def make_work(args: Namespace, shape: Shape, kind: str) -> Work:
    if kind == "prefill":
        return Work(streams=1, prompt_tokens=args.prefill_tokens, steps=0)
    streams = 1 if kind == "one" else args.streams
    steps = args.steps or STEPS[shape.name][kind]
    return Work(streams, args.stream_prompt_tokens, steps)


def needs_another_pair(ratios: list[float], pairs: int | None) -> bool:
    if len(ratios) < (pairs or PAIRS):
        return True
    is_close = abs(median(ratios) - 1) < CLOSE_MARGIN
    return pairs is None and is_close and len(ratios) < CLOSE_PAIRS


def compare(
    args: Namespace, peer: Peer, port: int, shape: Shape, work: Work
) -> Comparison:
    log.info("%s, %s", shape.name, work)
    choices = {name: getattr(args, name) for name in CHOICES}
    result = Comparison(shape, work, calibrate(peer, shape, work, choices))
    while needs_another_pair(result.ratios, args.pairs):
        time.sleep(SETTLE_SECONDS)
        result.peer.append(peer.measure(shape, work, result.settings))
        time.sleep(SETTLE_SECONDS)
        result.baton.append(client.measure(port, work, shape.vocabulary))
        log.info("  Baton %.1f, llama.cpp %.1f", result.baton[-1], result.peer[-1])
    peer.unload()
    return result


def measure_shape(
    args: Namespace, peer: Peer, shape: Shape
) -> tuple[list[Comparison], Footprint]:
    works = [make_work(args, shape, kind) for kind in args.work]
    with worker.serve_shape(args.baton, shape, args.threads) as baton:
        client.measure(baton.port, WARM_UP, shape.vocabulary)
        comparisons = [compare(args, peer, baton.port, shape, w) for w in works]
        peak = host.peak_memory_bytes(baton.pid)
    kv_tokens = max(w.streams * w.tokens_per_stream for w in works)
    return comparisons, Footprint(
        f"{shape.name}, dummy weights",
        [baton.ready_seconds],
        peak,
        shape.weight_bytes,
        kv_tokens * shape.kv_bytes_per_token,
    )


def measure_real_model(args: Namespace) -> Footprint:
    """Times starts on real weights. One short request makes each start use them."""
    model = args.ready_model
    log.info("%s, time to ready", model)
    with worker.serve(args.baton, model, args.threads):
        pass  # this start downloads the model, so it is not timed
    seconds, peaks = [], []
    for _ in range(READY_STARTS):
        with worker.serve(args.baton, model, args.threads) as baton:
            client.measure(baton.port, WARM_UP, vocabulary=256)
            seconds.append(baton.ready_seconds)
            if peak := host.peak_memory_bytes(baton.pid):
                peaks.append(peak)
    weights = sum(f.stat().st_size for f in model_folder(model).glob("*.safetensors"))
    return Footprint(model, seconds, max(peaks, default=None), weights, kv_bytes=0)


def model_folder(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    config = huggingface_hub.try_to_load_from_cache(model, "config.json")
    if not isinstance(config, str):
        raise BenchError(f"--ready-model: {model} is not in the Hugging Face cache")
    return Path(config).parent


def run(args: Namespace) -> None:
    peer = make_peer(args)
    version = subprocess.check_output([args.baton, "version"], text=True)
    print(f"- CPU: {host.cpu_name()}, {args.threads} threads for each side")
    print(f"- Baton: {' '.join(version.split())}")
    print(f"- llama.cpp: {peer.describe()}", flush=True)
    comparisons, footprints = [], []
    if args.ready_model != "none":
        footprints.append(measure_real_model(args))
    for name in args.shapes:
        speeds, footprint = measure_shape(args, peer, SHAPES[name])
        comparisons += speeds
        footprints.append(footprint)
    if comparisons:
        print("\nTokens per second: median (lowest to highest).\n")
        print(report.speed_table(comparisons))
    print(f"\n{report.footprint_table(footprints)}")


def main() -> None:
    args = options.parse(__doc__)
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    logging.getLogger("gguf").setLevel(logging.WARNING)
    # Unwind on SIGTERM too, so that no worker is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run(args)
    except (BenchError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")


if __name__ == "__main__":
    main()
