"""Measures Baton as a service, with `baton bench`, and prints Markdown."""

import logging
import shlex
import signal
import sys
from argparse import (
    ArgumentDefaultsHelpFormatter,
    ArgumentParser,
    ArgumentTypeError,
    Namespace,
)
from pathlib import Path

import agreement
import handover
import interference
import overhead
import speculation
from servers import Baton, MeasureError


def count(text: str) -> int:
    """Reads a whole number from 1."""
    if int(text) < 1:
        raise ArgumentTypeError("must be at least 1")
    return int(text)


def existing(text: str) -> Path:
    """Reads the path of a file, so that a slip is found before minutes are spent."""
    if not Path(text).is_file():
        raise ArgumentTypeError(f"{text} is not a file")
    return Path(text).absolute()


def parse() -> Namespace:
    parser = ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, about: str | None) -> ArgumentParser:
        sub = commands.add_parser(
            name, help=about, formatter_class=ArgumentDefaultsHelpFormatter
        )
        sub.add_argument("--baton", type=existing, default="bin/baton", help="binary")
        model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        sub.add_argument("--model", default=model, help="name or folder")
        return sub

    add = command("agreement", agreement.__doc__).add_argument
    add("--aiperf", type=existing, required=True, help="the aiperf program")
    add("--rounds", type=count, default=2, help="runs of aiperf")
    add("--requests", type=count, default=10, help="in each run")

    add = command("overhead", overhead.__doc__).add_argument
    add("--starts", type=count, default=24, help="of the two clusters")
    add("--pairs", type=count, default=3, help="after each start")

    add = command("interference", interference.__doc__).add_argument
    add("--cores", type=int, default=2, choices=range(2, 257, 2), metavar="EVEN")
    add("--requests", type=count, default=36, help="for each server, at least 4")
    add("--rate", default="1", help="requests a second")
    add("--max-ttft", default="5s", help="of a good request")
    add("--max-itl", default="100ms", help="p99 gap of a good request")
    add("--seed", default="1", help="of the text and the times")
    add("--out", type=Path, default="dist/interference", help="for plot and results")
    add("--llama-server", type=existing, help="llama.cpp's server program")
    add("--gguf", type=existing, help="the model, converted for it")
    add("--llama-flags", type=shlex.split, default=[], help="more flags for it")

    add = command("handover", handover.__doc__).add_argument
    add("--threads", type=count, default=1, help="of each worker")
    add("--pairs", type=count, default=24, help="of runs")

    add = command("speculation", speculation.__doc__).add_argument
    add("--threads", type=count, default=2, help="of each server")
    add("--rounds", type=count, default=7, help="pairs of runs for each kind of text")
    add("--llama-server", type=existing, help="llama.cpp's server program")
    add("--gguf", type=existing, help="the model, converted for it")
    return parser.parse_args()


def run_interference(baton: Baton, args: Namespace) -> str:
    llama = None
    if args.llama_server and args.gguf:
        llama = interference.Llama(args.llama_server, args.gguf, args.llama_flags)
    elif args.llama_server or args.gguf or args.llama_flags:
        raise MeasureError("llama.cpp needs both --llama-server and --gguf")
    if args.requests < 4:
        raise MeasureError("--requests: one in 4 is long, so give at least 4")
    load = ["--requests", args.requests, "--rate", args.rate, "--seed", args.seed]
    load += ["--max_ttft", args.max_ttft, "--max_itl", args.max_itl]
    return interference.measure(baton, llama, args.cores, load, args.out)


def run(args: Namespace) -> str:
    baton = Baton(args.baton, args.model)
    match args.command:
        case "agreement":
            return agreement.measure(baton, args.aiperf, args.rounds, args.requests)
        case "overhead":
            return overhead.measure(baton, args.starts, args.pairs)
        case "handover":
            return handover.measure(baton, args.threads, args.pairs)
        case "speculation":
            if bool(args.llama_server) != bool(args.gguf):
                raise MeasureError("llama.cpp needs both --llama-server and --gguf")
            llama = (args.llama_server, args.gguf) if args.gguf else None
            return speculation.measure(baton, llama, args.threads, args.rounds)
    return run_interference(baton, args)


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    # Unwinding stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        print(run(parse()))
    except (MeasureError, OSError) as error:
        sys.exit(f"measure: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
