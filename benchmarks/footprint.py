"""The memory that a command takes, with all its processes."""

import contextlib
import re
import subprocess
import time
from pathlib import Path

MAPPING = re.compile(r"^[0-9a-f]+-[0-9a-f]+ (?:\S+ ){4} *(.*)\n(?:.*\n)*?Pss: +(\d+) kB", re.M)


def resident_bytes(pid: int, aside: Path) -> int:
    """Shared pages count once between them. Files in the folder `aside` do not count."""
    total = 0
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for path, kib in MAPPING.findall(Path(f"/proc/{pid}/smaps").read_text()):
            total += 0 if Path(path).is_relative_to(aside) else 1024 * int(kib)
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(resident_bytes(int(each), aside) for each in children.read_text().split())
    return total


def peak_bytes(command: list[str | Path], aside: Path) -> int:
    """The largest of samples that are 5 ms apart, plus the time that one takes."""
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid, aside.resolve()))
            time.sleep(0.005)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak
