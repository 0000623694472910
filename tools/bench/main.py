"""Measures one Baton worker beside its peers, with the same threads, files and work.

A short search first finds each peer's best settings; then the sides take turns, and
the machine's limits are measured after each round. Baton is timed through HTTP,
sampling included, and the peers without either.

Each cell is saved in --results as it is measured, and the tables show all that the
folder holds. They go to standard output, and progress to standard error. The exit
status is non-zero only if a run failed. Use a quiet machine.
"""

import logging
import signal
import subprocess
import sys
from argparse import Namespace
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("", "serving")]

import client
import goodput
import host
import huggingface_hub
import options
import report
from limits import Probe
from peer import CHOICES, Peer
from peer_programs import Program, Programs
from peer_vllm import Vllm
from report import Footprint
from results import Results
from servers import Baton, MeasureError
from speed import Contest
from workload import SHAPES, WARM_UP

log = logging.getLogger(__name__)

READY_STARTS = 5


def make_peers(args: Namespace) -> list[Peer]:
    peers: list[Peer] = [
        Programs(
            Program(build.folder / "llama-bench", build.bench_args),
            Program(build.folder / "llama-batched-bench", build.batched_args),
            args.threads,
            args.cache,
        )
        for build in args.builds
    ]
    if not peers:
        # Imported here, so that --llama-bin does not need the compiled package.
        from peer_binding import Binding

        peers.append(Binding(args.threads, args.cache))
    if args.vllm_python:
        peers.append(Vllm(args.vllm_python, args.vllm_options, args.threads))
    for i, peer in enumerate(peers):
        if any(peer.name == other.name for other in peers[:i]):
            peer.name += f" #{i + 1}"
    for name, values in CHOICES.items():
        if getattr(args, name) != values and not any(p.has(name) for p in peers):
            raise MeasureError(f"--llama-{name.replace('_', '-')}: no peer has it")
    return peers


def measure_speeds(args: Namespace, results: Results) -> list[Footprint]:
    kinds = [kind for kind in args.work if kind != "goodput"]
    if not kinds or not args.shapes:
        return []
    peers = make_peers(args)
    results.save(
        "peers", (results.load("peers") or {}) | {p.name: p.describe() for p in peers}
    )
    footprints = []
    with TemporaryDirectory(prefix="baton-bench-") as folder, ExitStack() as stack:
        probe = Probe(Path(folder), args.threads)
        for peer in peers:
            stack.callback(peer.unload)
        for shape, column in product(args.shapes, args.types):
            able = [peer for peer in peers if peer.runs(column)]
            contest = Contest(args, able, probe, results, SHAPES[shape], column)
            footprints.append(contest.run(kinds))
    return footprints


def measure_real_model(args: Namespace) -> Footprint:
    """Times starts on real weights. One short request makes each start use them."""
    model = args.ready_model
    log.info("%s, time to ready", model)
    with Baton(args.baton, model).serve(args.threads):
        pass  # this start downloads the model, so it is not timed
    seconds, peaks = [], []
    for _ in range(READY_STARTS):
        with Baton(args.baton, model).serve(args.threads) as baton:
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
        raise MeasureError(f"--ready-model: {model} is not in the Hugging Face cache")
    return Path(config).parent


def run(args: Namespace) -> None:
    machine = f"{host.cpu_name()}, {args.threads} threads for each side"
    results = Results(args.results, machine)
    footprints = [] if args.ready_model == "none" else [measure_real_model(args)]
    footprints += measure_speeds(args, results)
    if "goodput" in args.work:
        goodput.measure(args, results)
    print(f"- CPU: {machine}")
    for name, build in (results.load("peers") or {}).items():
        print(f"- {name}: {build}")
    if cells := results.cells():
        print(report.speed_tables(cells))
    if footprints:
        print(f"\n{report.footprint_table(footprints)}")


def main() -> None:
    args = options.parse(__doc__)
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    for library in ("gguf", "httpx2"):
        logging.getLogger(library).setLevel(logging.WARNING)
    # Unwind on SIGTERM too, so that no worker is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run(args)
    except (MeasureError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")


if __name__ == "__main__":
    main()
