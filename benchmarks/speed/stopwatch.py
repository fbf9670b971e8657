"""Times commands and calls, each in a new process, and keeps the table of results."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent.absolute()
OCUMETRY = [sys.executable, "-m", "ocumetry"]
_CALL = """
import json, time
from pathlib import Path
{setup}
started = time.perf_counter()
{statement}
print(json.dumps(dict(seconds=time.perf_counter() - started)))
"""


class Stopwatch:
    """Everything runs in `folder`, where `out` is removed before each turn."""

    def __init__(self, folder: Path, table: Path, repeats: int) -> None:
        self.folder, self.table, self.repeats = folder, table, repeats
        self.out = folder / "out"
        self._rows: list[dict] = []

    def command(self, work: str, *arguments, **options) -> dict:
        """`ocumetry ARGUMENTS`, start-up included."""
        return self.time(work, "command", [*OCUMETRY, *arguments], **options)

    def call(self, work: str, setup: str, statement: str, **options) -> dict:
        """The statement alone, as `timeit` takes it."""
        script = _CALL.format(setup=setup, statement=statement)
        return self.time(work, "Python", [sys.executable, "-c", script], **options)

    def peer(self, work: str, script: str, *arguments, python=sys.executable, **options) -> dict:
        command = [python, HERE / "peers" / f"{script}.py", *arguments]
        return self.time(work, script, command, **options)

    def time(
        self,
        work: str,
        by: str,
        command: list,
        repeats: int | None = None,
        also: Callable[[], dict] = dict,
        **facts,
    ) -> dict:
        """`also` reads further figures from what a turn has written."""
        turns = [self.run(command) | also() for _ in range(repeats or self.repeats)]
        return self.record(work, by, turns, **facts)

    def run(self, command: list) -> dict:
        """A last line of JSON adds to the figures, or replaces them."""
        shutil.rmtree(self.out, ignore_errors=True)
        report = self.folder / "launched.json"
        launched = map(str, [sys.executable, "-S", HERE / "launch.py", report, *command])
        done = subprocess.run(list(launched), cwd=self.folder, capture_output=True, text=True)
        # Status 1 without an error is a negative answer, such as one scan that was refused.
        failed = "error: " in done.stderr or "Traceback" in done.stderr
        if done.returncode not in (0, 1) or (done.returncode and failed):
            raise SystemExit(f"{' '.join(map(str, command))}\n{done.stderr[-3000:]}")
        last = done.stdout.strip().rpartition("\n")[2]
        return json.loads(report.read_text()) | (json.loads(last) if last[:1] == "{" else {})

    def record(self, work: str, by: str, turns: list[dict], **facts) -> dict:
        table = pd.DataFrame(turns)
        seconds, memory = table["seconds"], table.filter(like="_mib")
        spread = {"least": seconds.min(), "most": seconds.max(), "turns": len(table)}
        row = {"seconds": seconds.median(), **spread, **memory.max().round().to_dict()}
        row |= table.drop(columns=["seconds", *memory]).mean().to_dict() | facts
        self._rows.append({"work": work, "by": by, **row})
        pd.DataFrame(self._rows).to_csv(self.table, index=False, float_format="%.6g")
        figures = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items())
        print(f"{work} [{by}]: {', '.join(figures)}", flush=True)
        return row


def print_ratio(ours: dict, peer: dict, factor: float = 1) -> None:
    """`factor` is how many times the peer's work ours was."""
    print(f"  {factor * peer['seconds'] / ours['seconds']:.3g} times the peer's speed", flush=True)
