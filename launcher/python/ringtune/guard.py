"""A script: runs a command, and ends it and all that it started once nobody waits for it.

    guard.py SCRATCH LIFELINE COMMAND...

Spark cancels a task by killing its Python process, which then cannot clean up. This process outlives it, and
notices that its standard input, or the descriptor LIFELINE, has closed. Last, it removes the folder SCRATCH.
SIGINT asks the command to stop, and leaves it all the time that it needs.
"""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 5  # mpirun takes 2 to end its ranks and remove their shared memory
_prctl = ctypes.CDLL(None).prctl


def _children() -> list[int]:
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            parent = (entry / "stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                found.append(int(entry.name))
    return found


def _kill_descendants() -> None:
    # Orphans become our children, and a child's id cannot be reused before we have waited for it.
    while children := _children():
        for child in children:
            os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)


def _run(lifeline: int, command: list[str]) -> int:
    parent = os.getppid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignored, it would hide the exit status
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0),
        )
    except OSError as error:
        cause = f"cannot start {command[0]}: {error.strerror}. Install it on every node."
        print(f"ringtune: error: {cause}", file=sys.stderr)
        return 1
    signal.signal(signal.SIGINT, lambda *_: child.terminate())

    is_abandoned = False
    while not is_abandoned and child.poll() is None:
        closed = select.select([sys.stdin.fileno(), lifeline], [], [], 0.1)[0]
        # A fork of the parent may hold the pipe open.
        is_abandoned = bool(closed) or os.getppid() != parent
    child.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_GRACE_SECONDS)
    child.kill()
    status = child.wait()
    return status if status >= 0 else 128 - status


def main(scratch: str, lifeline: str, *command: str) -> int:
    try:
        return _run(int(lifeline), list(command))
    finally:
        _kill_descendants()
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
