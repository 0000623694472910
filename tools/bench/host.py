"""Facts about this machine and its processes."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path


def cpu_name() -> str:
    """Names the CPU. Virtual machines hide the name, so the model number is added."""
    if sys.platform == "darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    name = _proc_field("cpuinfo", "model name") or platform.machine()
    family = _proc_field("cpuinfo", "cpu family")
    if not family:
        return name
    return f"{name} (family {family}, model {_proc_field('cpuinfo', 'model')})"


def cpu_flags() -> set[str]:
    """Returns the CPU's instruction sets, where the system lists them."""
    flags = _proc_field("cpuinfo", "flags") or _proc_field("cpuinfo", "Features")
    return set(flags.split())


def physical_cores() -> int:
    """Counts the cores that we may use. Both engines lose speed on sibling threads."""
    if sys.platform == "darwin":
        return int(subprocess.check_output(["sysctl", "-n", "hw.physicalcpu"]))
    cores = set()
    for cpu in os.sched_getaffinity(0):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")
        cores.add(siblings.read_text() if siblings.exists() else str(cpu))
    return len(cores)


def peak_memory_bytes(pid: int) -> int | None:
    """Returns a process's peak resident memory, where the system reports it."""
    peak = _proc_field(f"{pid}/status", "VmHWM")
    return int(peak.removesuffix("kB")) * 1024 if peak else None


def _proc_field(file: str, name: str) -> str:
    path = Path("/proc", file)
    text = path.read_text() if path.exists() else ""
    found = re.search(rf"^{name}\s*:\s*(.*)$", text, re.MULTILINE)
    return found[1] if found else ""
