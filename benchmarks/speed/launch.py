"""Runs a command, and writes its seconds and peak memory to the file named first.

It is a process of its own because a child's peak starts at the size of its parent.
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path


def private_kib(pid: int | str) -> int:
    """Of a process and all below it, without files that the system can drop, as the cache is."""
    with suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss_Anon:")[1].split()[0])
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return own + sum(private_kib(child) for file in lists for child in file.read_text().split())
    return 0


def watch() -> None:
    while True:
        time.sleep(min(0.5, 0.01 * len(samples)))
        samples.append(private_kib(child.pid))


samples, started = [0], time.perf_counter()
child = subprocess.Popen(sys.argv[2:])
threading.Thread(target=watch, daemon=True).start()
_, status, usage = os.wait4(child.pid, 0)
seconds = time.perf_counter() - started
memory = {"peak_mib": usage.ru_maxrss / 1024, "private_mib": max(samples) / 1024}
Path(sys.argv[1]).write_text(json.dumps({"seconds": seconds, **memory}))
sys.exit(os.waitstatus_to_exitcode(status))
