"""Runs a command so that nothing of it outlives the caller, even one that is killed."""

import collections
import contextlib
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

_GUARD = Path(__file__).with_name("guard.py")
_KEPT_LINES = 400


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    # Open MPI splits the path of its launch agent at spaces and colons.
    is_plain = not set(tempfile.gettempdir()) & set(" \t:")
    folder = Path(tempfile.mkdtemp(prefix="ringtune-", dir=None if is_plain else "/tmp"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class GuardedProcess:
    """Ends on `close`, with this process, or when the other end of the descriptor `lifeline` is closed.

    `on_line` is called from another thread. `scratch` goes when the command has ended. With a file for
    `results`, standard output goes there, and only the messages make lines.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        scratch: Path,
        on_line: Callable[[str], None],
        lifeline: int | None = None,
        results: IO[bytes] | None = None,
    ) -> None:
        self._lines: collections.deque[str] = collections.deque(maxlen=_KEPT_LINES)
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", _GUARD, scratch, str(lifeline or 0), *command],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=results or subprocess.PIPE,
            stderr=subprocess.PIPE if results else subprocess.STDOUT,
            pass_fds=[lifeline] if lifeline else [],
            start_new_session=True,  # out of reach of signals to Spark's process group
        )
        self._reader = threading.Thread(target=self._read, args=[on_line], daemon=True)
        self._reader.start()

    def _read(self, on_line: Callable[[str], None]) -> None:
        pipe = self._guard.stdout or self._guard.stderr
        assert pipe
        with pipe as output:
            for raw in output:
                line = raw.decode(errors="replace").rstrip("\n")
                self._lines.append(line)
                on_line(line)

    @property
    def is_running(self) -> bool:
        return self._guard.poll() is None

    def interrupt(self) -> None:
        self._guard.send_signal(signal.SIGINT)

    def wait(self) -> int:
        status = self._guard.wait()
        self._reader.join(timeout=10)
        return status

    def close(self) -> None:
        assert self._guard.stdin
        self._guard.stdin.close()
        self.wait()

    def output(self) -> str:
        """Its last lines."""
        return "\n".join(self._lines.copy())
