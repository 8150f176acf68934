"""Follows a run from the caller's thread: its lines of output, and its metrics."""

import contextlib
import json
import queue
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ringtune.process import GuardedProcess

Lines = queue.SimpleQueue[str]
# Called with each line of output, and with None while there is none.
Listener = Callable[[str | None], None]
TICK_SECONDS = 0.2


def pass_on(lines: Lines, listener: Listener, wait: bool = True) -> None:
    with contextlib.suppress(queue.Empty):
        listener(lines.get(wait, TICK_SECONDS))
        while True:
            listener(lines.get_nowait())
    listener(None)


def follow(process: GuardedProcess, lines: Lines, listener: Listener) -> int:
    """Returns its exit status."""
    while process.is_running:
        pass_on(lines, listener)
    status = process.wait()
    pass_on(lines, listener, wait=False)
    return status


def is_of_a_step(line: str | None) -> bool:
    """Before the first such line, metrics.jsonl may be an earlier run's."""
    return line is not None and line.startswith("step ")


class MetricsFile:
    def __init__(self, output_dir: Path) -> None:
        self._path = output_dir / "metrics.jsonl"
        self._read_bytes = 0

    def new_lines(self) -> list[dict[str, Any]]:
        try:
            with self._path.open("rb") as file:
                file.seek(self._read_bytes)
                whole, end, _ = file.read().rpartition(b"\n")  # the last may be half written
        except OSError:
            return []
        self._read_bytes += len(whole + end)
        return [json.loads(line) for line in whole.splitlines()]
