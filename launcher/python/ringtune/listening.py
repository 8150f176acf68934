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


class MetricsFile:
    """Gives each line of a run's metrics.jsonl once."""

    def __init__(self, output_dir: Path) -> None:
        self._path = output_dir / "metrics.jsonl"
        self._read_bytes = 0
        self._has_stepped = False

    def hear(self, line: str | None) -> None:
        """Takes the run's output. Until that names a step, the file may be an earlier run's."""
        self._has_stepped |= line is not None and line.startswith("step ")

    def new_lines(self) -> list[dict[str, Any]]:
        if not self._has_stepped:
            return []
        try:
            with self._path.open("rb") as file:
                file.seek(self._read_bytes)
                return self._take(file.read())
        except OSError:
            return []

    def new_lines_in(self, content: bytes) -> list[dict[str, Any]]:
        """`content` is the whole file, as another node has read it."""
        return self._take(content[self._read_bytes :])

    def _take(self, unread: bytes) -> list[dict[str, Any]]:
        whole, end, _ = unread.rpartition(b"\n")  # the last may be half written
        lines = [json.loads(line) for line in whole.splitlines()]
        self._read_bytes += len(whole + end)
        return lines
