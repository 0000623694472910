"""Starts servers on loopback, and runs `baton bench` against them."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

READY_TIMEOUT_SECONDS = 1800  # a first start may download the model
STOP_TIMEOUT_SECONDS = 10

Json = dict[str, Any]

# Known here, so that a cluster's workers can be asked directly.
_KEY = secrets.token_hex()
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class MeasureError(Exception):
    """A run that gives no figure to trust. The message says why."""


@dataclass(frozen=True)
class Server:
    """A process that has answered /health."""

    url: str
    port: int
    pid: int
    ready_seconds: float


@dataclass(frozen=True)
class Cluster:
    """The URLs of a router and its two workers."""

    router: str
    context: str
    generation: str


@dataclass(frozen=True)
class Baton:
    """The binary under test, and the model that it serves."""

    binary: Path
    model: str

    def serve(self, threads: int, *flags: str) -> AbstractContextManager[Server]:
        """Serves whole requests from one worker."""
        (port,) = free_ports(1)
        command = [str(self.binary), "serve", self.model, "--threads", str(threads)]
        command += ["--host", "127.0.0.1", "--port", str(port), *flags]
        return started(command, port)

    @contextmanager
    def worker(self, threads: int, *flags: str) -> Iterator[str]:
        """Does the same, and yields the URL."""
        with self.serve(threads, *flags) as server:
            yield server.url

    @contextmanager
    def cluster(
        self,
        threads: int,
        router: Json | None = None,
        workers: Json | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> Iterator[Cluster]:
        """Runs a context and a generation worker, each with this many threads."""
        ports = free_ports(3)
        config = {"hostname": "127.0.0.1", "port": ports[0], **(router or {})}
        config["internal_request_auth_key"] = _KEY
        for i, role in enumerate(("context", "generation")):
            section = {"num_instances": 1, "urls": [f"127.0.0.1:{ports[1 + i]}"]}
            config[f"{role}_servers"] = section | _share(i, threads) | (workers or {})
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            json.dump(config, file)
            file.flush()
            command = [str(self.binary), "up", self.model, "-c", file.name]
            with running(command, ports[0], environment):
                yield Cluster(*(f"http://127.0.0.1:{port}" for port in ports))

    def bench(self, url: str, *flags: object) -> Json:
        """Returns the result of a run in which no request failed."""
        command = [self.binary, "bench", "--url", url, "--json", "-", *flags]
        result: Json = json.loads(output_of(command, {"BATON_API_KEY": _KEY}))
        return result


def version(baton: Path) -> str:
    """Returns the build and its kernel sets, on one line."""
    return " ".join(output_of([baton, "version"]).split())


def output_of(
    command: Sequence[object], environment: Mapping[str, str] | None = None
) -> str:
    """Runs a command that has to succeed."""
    words = [str(word) for word in command]
    env = {**os.environ, **(environment or {})}
    done = subprocess.run(words, capture_output=True, text=True, check=False, env=env)
    if done.returncode != 0:
        said = (done.stdout[-1500:] + done.stderr[-1500:]).strip()
        raise MeasureError(f"{' '.join(words)} failed:\n{said}")
    return done.stdout


@contextmanager
def running(
    command: Sequence[str], port: int, environment: Mapping[str, str] | None = None
) -> Iterator[str]:
    """Yields a server's URL once it is healthy."""
    with started(command, port, environment) as server:
        yield server.url


@contextmanager
def started(
    command: Sequence[str], port: int, environment: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """Yields a server once it is healthy. An error meanwhile carries its log."""
    url = f"http://127.0.0.1:{port}"
    with tempfile.NamedTemporaryFile("ab", prefix="baton-serving-") as log:
        env = {**os.environ, **(environment or {})}
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=env)
        try:
            _await_health(process, url)
            yield Server(url, port, process.pid, time.perf_counter() - start)
        except (MeasureError, ConnectionError) as error:
            tail = Path(log.name).read_text(errors="replace")[-1500:]
            raise MeasureError(f"{error}\nThe server's log ends:\n{tail}") from error
        finally:
            _stop(process)


def get(url: str) -> str:
    """Returns the body of a 200 response."""
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {_KEY}"})
    with _direct.open(request, timeout=10) as response:
        return str(response.read().decode())


def counter(url: str, name: str) -> float:
    """Returns a Prometheus series of a server, summed over its labels."""
    text = get(f"{url}/prometheus/metrics")
    values = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)
    if not values:
        raise MeasureError(f"{url} has no series {name}")
    return sum(map(float, values))


def check_handed_over(cluster: Cluster) -> float:
    """Returns the bytes of KV that arrived. Recomputing would hide a broken transfer."""
    received = counter(cluster.generation, "baton_kv_received_bytes_total")
    if not received or counter(cluster.generation, "baton_kv_recomputed_total"):
        raise MeasureError("the generation worker computed KV that it should have got")
    return received


def free_ports(count: int) -> list[int]:
    """Returns different ports that were free a moment ago."""
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def _share(worker: int, threads: int) -> Json:
    """Gives one of two workers CPUs of its own where it can, as `baton up` does."""
    share: Json = {"threads": threads}
    if sys.platform == "linux" and len(cpus := os.sched_getaffinity(0)) >= 2 * threads:
        share["cores"] = sorted(cpus)[worker * threads :][:threads]
    return share


def _await_health(process: subprocess.Popen[bytes], url: str) -> None:
    deadline = time.monotonic() + READY_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            get(f"{url}/health")
        except OSError:
            time.sleep(0.01)
        else:
            return
    raise MeasureError("the server did not become ready")


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
