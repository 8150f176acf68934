"""A script, which mpirun starts: becomes a rank, as this node's task has described it in the file RANK_JSON.

    rank.py RANK_JSON

So the user's text never passes through mpirun, which has its own ideas about words such as ":" and "--mca".
"""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path


def main(description: Path) -> None:
    rank = json.loads(description.read_text())
    with description.with_suffix(".started").open("a") as started:
        print(os.getpid(), file=started)
    with contextlib.suppress(OSError):
        os.chdir(rank["working_dir"])
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = rank["command"][0]
    try:
        os.execvpe(program, rank["command"], {**os.environ, **rank["environment"]})
    except OSError as error:
        sys.exit(f"ringtune: error: {os.uname().nodename}: cannot start {program}: {error.strerror}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
