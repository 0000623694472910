"""The machine's measured limits, and the tokens per second that they allow."""

import os
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path

from servers import MeasureError
from workload import BYTES_PER_WEIGHT, Shape, Work


@dataclass(frozen=True)
class Limits:
    """What all threads together do in a second. A multiply-add is two operations."""

    float_operations: float
    byte_operations: float
    nibble_operations: float
    memory_bytes: float
    half_operations: float  # on 16-bit weights, with BF16 instructions if any

    def tokens_per_second(
        self, shape: Shape, column: str, work: Work, phase: str
    ) -> float:
        """Returns the lower of what arithmetic and reading once a step allow."""
        if phase == "prefill":
            tokens, outputs = work.streams * work.prompt_tokens, work.streams
            depth = work.prompt_tokens / 2
        else:
            tokens = outputs = work.streams
            depth = work.prompt_tokens + work.steps / 2
        peak = {"Q8_0": self.byte_operations, "Q4_0": self.nibble_operations}
        products = tokens * shape.layer_weights + outputs * shape.output_weights
        attention = tokens * depth * shape.layers * 2 * shape.hidden
        computing = 2 * products / peak.get(column, self.half_operations)
        computing += 2 * attention / self.half_operations
        read = (shape.layer_weights + shape.output_weights) * BYTES_PER_WEIGHT[column]
        read += work.streams * depth * shape.kv_bytes_per_token
        return tokens / max(computing, read / self.memory_bytes)


class Probe:
    """limits.c, compiled for this CPU."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._command = [str(folder / "limits"), str(threads)]
        native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
        command = [os.environ.get("CC", "cc"), "-O2", native, "-ffp-contract=fast"]
        command += ["-pthread", str(Path(__file__).with_suffix(".c"))]
        command += ["-o", self._command[0]]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise MeasureError(
                f"cannot compile the probe of the limits:\n{done.stderr}"
            )

    def measure(self) -> Limits:
        """Takes about a second."""
        return Limits(*map(float, subprocess.check_output(self._command).split()))
