"""The benchmark's command line."""

import argparse
from pathlib import Path

import host
from peer import CHOICES
from workload import SHAPES

WORK_KINDS = ("prefill", "one", "many")


def parse(description: str | None) -> argparse.Namespace:
    """Reads the flags, and exits with a message if they do not make sense."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    _add_work_flags(parser)
    _add_peer_flags(parser)
    args = parser.parse_args()
    args.baton = args.baton.absolute()
    if not args.baton.is_file():
        parser.error(f"--baton: {args.baton} does not exist; run `make build`")
    if not args.llama_bin and (args.llama_bench_args or args.llama_batched_args):
        parser.error("--llama-bench-args and --llama-batched-args need --llama-bin")
    return args


def _add_work_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--baton", type=Path, required=True, help="the baton binary")
    add("--shapes", nargs="*", choices=list(SHAPES), default=list(SHAPES))
    add(
        "--work",
        nargs="+",
        choices=WORK_KINDS,
        default=WORK_KINDS,
        help="a prefill, one stream, many streams (default: all)",
    )
    add(
        "--threads",
        type=_positive,
        default=host.physical_cores(),
        help="for each side (default: %(default)s, the physical cores)",
    )
    add(
        "--pairs",
        type=_positive,
        help="alternating runs of each side (default: 5, or 10 if the margin is "
        "under 10%%)",
    )
    for flag, default, meaning in (
        ("--prefill-tokens", 512, "the length of the timed prompt"),
        ("--streams", 16, 'how many streams "many" is'),
        ("--stream-prompt-tokens", 8, "the length of each stream's prompt"),
    ):
        add(flag, type=_positive, default=default, help=f"{meaning} ({default})")
    add("--steps", type=_positive, help="decode steps (default: by shape and work)")
    add(
        "--ready-model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        metavar="NAME",
        help='real weights to time the start on, or "none" (default: %(default)s)',
    )


def _add_peer_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "llama.cpp", "Each setting takes the values to try. Give one value to fix it."
    ).add_argument
    for name, values in CHOICES.items():
        numeric = isinstance(values[0], int)
        add(
            f"--llama-{name.replace('_', '-')}",
            dest=name,
            nargs="+",
            type=_positive if numeric else str,
            choices=None if numeric else values,
            default=values,
            help=f"default: {' '.join(map(str, values))}",
        )
    add(
        "--llama-bin",
        type=Path,
        metavar="DIR",
        help="measure the llama-bench and llama-batched-bench in this folder, "
        "instead of llama-cpp-python",
    )
    for flag, program in (("bench", "llama-bench"), ("batched", "llama-batched-bench")):
        add(
            f"--llama-{flag}-args",
            default="",
            metavar="ARGS",
            help=f"more arguments for {program}, as --llama-{flag}-args='-x 1'",
        )
    add(
        "--cache",
        type=Path,
        default=Path.home() / ".cache" / "baton-dev" / "bench",
        metavar="DIR",
        help="where the GGUF files are kept, 5 GB in all (default: %(default)s)",
    )


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
