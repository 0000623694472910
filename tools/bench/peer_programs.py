"""Any llama.cpp or fork of it, timed by its own benchmark programs.

llama-bench times a lone prefill, and llama-batched-bench whatever has decode steps.
Each run is a new process, so nothing is cached. Flags are spelled differently
from one version to the next, so each program's help text is read.
"""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import gguf_file
from peer import Settings, context_tokens
from servers import MeasureError
from workload import Rates, Shape, Work

RUN_TIMEOUT_SECONDS = 1800
TRIES = 4
# A part of the help text that shows each setting which not all builds have.
SIGNS = {
    "repack": ("--run-time-repack", "--no-repack"),
    "kv_unified": ("--kv-unified",),
    "merge_qkv": ("--merge-qkv",),
}
# Baton asks for huge pages. This makes glibc's malloc ask for the peer.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
RATE_COLUMNS = {"prefill": "S_PP t/s", "decode": "S_TG t/s"}


class Program:
    """One of the benchmark programs, with the arguments that the user added."""

    def __init__(self, path: Path, extra_args: str) -> None:
        if not path.is_file():
            raise MeasureError(f"--llama-bin: {path} does not exist")
        self.path = path.absolute()
        self.extra_args = shlex.split(extra_args)
        usage = self._execute(["--help"])
        self.help = usage.stdout + usage.stderr

    def run(self, args: list[str]) -> str:
        """Returns all that the program printed, standard output first."""
        done = self._execute(args + self.extra_args)
        if done.returncode != 0:
            raise MeasureError(
                f"{shlex.join(done.args)} exited with status {done.returncode}:\n"
                f"{done.stderr[-2000:]}"
            )
        return done.stdout + done.stderr

    def _execute(self, args: list[str]) -> subprocess.CompletedProcess[str]:
        # Some builds write a log where they run.
        with tempfile.TemporaryDirectory(prefix="baton-bench-") as folder:
            return subprocess.run(
                [str(self.path), *args],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=RUN_TIMEOUT_SECONDS,
                check=False,
                cwd=folder,
                env=HUGE_PAGES | dict(os.environ),
            )


class Programs:
    """A Peer made of llama-bench and llama-batched-bench."""

    def __init__(
        self, bench: Program, batched: Program, threads: int, cache: Path
    ) -> None:
        self._bench = bench
        self._batched = batched
        self._threads = threads
        self._cache = cache
        is_fork = "--run-time-repack" in bench.help
        self.name = "ik_llama.cpp" if is_fork else "llama.cpp"

    def has(self, setting: str) -> bool:
        return any(sign in self._batched.help for sign in SIGNS.get(setting, ("",)))

    def describe(self) -> str:
        programs = (self._bench, self._batched)
        names = (shlex.join([p.path.name, *p.extra_args]) for p in programs)
        return f"{' and '.join(names)} in {self._bench.path.parent}"

    def runs(self, column: str) -> bool:
        return True

    def measure(self, shape: Shape, work: Work, settings: Settings) -> Rates:
        model = gguf_file.ensure(shape, settings.weights, self._cache)
        args = ["-m", str(model.absolute()), "-t", str(self._threads), "-ngl", "0"]
        args += ["-ub", str(settings.ubatch)]
        if work.steps == 0:
            return self._prefill(args, work, settings)
        return self._streams(args, work, settings)

    def unload(self) -> None:
        """Does nothing: each run's process took its model with it."""

    def _prefill(self, args: list[str], work: Work, settings: Settings) -> Rates:
        args += ["-p", str(work.prompt_tokens), "-n", "0", "-r", "1", "-o", "json"]
        args += ["-fa", str(int(settings.flash_attn == "on"))]
        for flag, value in (
            ("--run-time-repack", settings.repack),
            ("--repack", settings.repack),
            ("--merge-qkv", settings.merge_qkv),
        ):
            if flag in self._bench.help:
                args += [flag, str(int(value == "on"))]
        old_mmap = ["-mmp", str(int(settings.mmap == "on"))]
        output = self._bench.run(args + _mmap_args(self._bench, settings, old_mmap))
        rate = re.search(r'"avg_ts": ([\d.]+)', output)
        if not rate:
            raise MeasureError(f"llama-bench printed no avg_ts:\n{output[-2000:]}")
        return {"prefill": float(rate[1])}

    def _streams(self, args: list[str], work: Work, settings: Settings) -> Rates:
        args += ["-c", str(context_tokens(work)), "-npl", str(work.streams)]
        args += ["-npp", str(work.prompt_tokens), "-ntg", str(work.steps)]
        args += _flash_attn_args(self._batched, settings)
        for flag, is_wanted in (
            ("--kv-unified", settings.kv_unified == "on"),
            ("--run-time-repack", settings.repack == "on"),
            ("--no-repack", settings.repack == "off"),
            ("--merge-qkv", settings.merge_qkv == "on"),
        ):
            if is_wanted and flag in self._batched.help:
                args.append(flag)
        old_mmap = [] if settings.mmap == "on" else ["--no-mmap"]
        args += _mmap_args(self._batched, settings, old_mmap)
        # The program may exit before its logging thread has printed the figures.
        for _ in range(TRIES):
            output = self._batched.run(args)
            if row := _table_row(output):
                return {phase: float(row[RATE_COLUMNS[phase]]) for phase in work.phases}
        raise MeasureError(f"llama-batched-bench printed no figures:\n{output[-2000:]}")


def _mmap_args(program: Program, settings: Settings, old: list[str]) -> list[str]:
    if "--load-mode" not in program.help:
        return old
    return ["--load-mode", "mmap" if settings.mmap == "on" else "none"]


def _flash_attn_args(program: Program, settings: Settings) -> list[str]:
    if re.search(r"--flash-attn\b.*\bon\|off", program.help):
        return ["-fa", settings.flash_attn]
    if settings.flash_attn == "on":
        return ["-fa"]
    return ["--no-flash-attn"] if "--no-flash-attn" in program.help else []


def _table_row(output: str) -> dict[str, str] | None:
    """Reads llama-batched-bench's table, which has one row of figures."""
    lines = (line for line in output.splitlines() if line.startswith("|"))
    rows = [[cell.strip() for cell in line.split("|")] for line in lines]
    if len(rows) != 3 or not set(RATE_COLUMNS.values()) <= set(rows[0]):
        return None
    return dict(zip(rows[0], rows[2], strict=True))
