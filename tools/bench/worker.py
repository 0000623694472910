"""Starts and stops the Baton worker that is measured."""

import http.client
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from workload import BenchError

READY_TIMEOUT_SECONDS = 1800  # a first start may download the model
READY_POLL_SECONDS = 0.01
STOP_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Worker:
    """A running `baton serve` that has answered /health."""

    pid: int
    port: int
    ready_seconds: float


def version(baton: Path) -> str:
    """Returns the build and its kernel sets, on one line."""
    return " ".join(subprocess.check_output([baton, "version"], text=True).split())


@contextmanager
def serve(baton: Path, model: str, threads: int, *flags: str) -> Iterator[Worker]:
    """Serves model on loopback. An error meanwhile carries the worker's log."""
    port = _free_port()
    command = [str(baton), "serve", model, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--threads", str(threads), *flags]
    with tempfile.NamedTemporaryFile("ab", prefix="baton-bench-") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            _await_health(process, port)
            yield Worker(process.pid, port, time.perf_counter() - start)
        except (BenchError, ConnectionError) as error:
            tail = Path(log.name).read_text(errors="replace")[-2000:]
            raise BenchError(f"{error}\nBaton's log ends:\n{tail}") from error
        finally:
            _stop(process)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _await_health(process: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + READY_TIMEOUT_SECONDS
    while not _is_healthy(port):
        if process.poll() is not None:
            raise BenchError(f"baton serve exited with status {process.returncode}")
        if time.monotonic() > deadline:
            raise BenchError(f"baton serve was not ready in {READY_TIMEOUT_SECONDS} s")
        time.sleep(READY_POLL_SECONDS)


def _is_healthy(port: int) -> bool:
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as conn:
            conn.request("GET", "/health")
            return conn.getresponse().status == http.client.OK
    except OSError:
        return False


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
