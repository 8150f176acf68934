"""Runs a part of the kit, which is one pytest file, within a time limit."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from deploy.gpu_kit.machine import KIT
from deploy.gpu_kit.table import FAILED, Row

# In the order in which they run: what tells most comes first.
SECONDS_OF_PART = {
    "doctor": 30,
    "kernels": 35,
    "speed": 200,
    "models": 95,
    "memory": 55,
    "nccl": 30,
    "sanitizer": 30,
}
DEADLINE = sum(SECONDS_OF_PART.values())


def ends_of(parts: list[str], deadline: float) -> list[float]:
    """When each must be done. A part may use what earlier ones left, but never a later one's share."""
    ends = list(itertools.accumulate(SECONDS_OF_PART[part] for part in parts))
    return [end * deadline / ends[-1] for end in ends]


def end_session(leader: subprocess.Popen[bytes]) -> None:
    """A process group would not do: mpirun gives each rank its own, and a rank left over holds the GPU."""
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(int(entry.name)) == leader.pid:
                os.kill(int(entry.name), signal.SIGKILL)
    leader.wait()


def run_part(part: str, seconds: float, log: Path, environment: dict[str, str]) -> list[Row]:
    with tempfile.TemporaryDirectory(prefix="kit-") as scratch, log.open("wb") as output:
        results = Path(scratch) / "results.jsonl"
        results.touch()
        command = [sys.executable, "-m", "pytest", f"tests/gpu_kit/check_{part}.py", "-v", "--capture=no"]
        command += ["-p", "no:cacheprovider", "-p", "tests.gpu_kit.results", f"--results={results}"]
        process = subprocess.Popen(
            [*command, "--tb=short"],
            cwd=KIT,
            env={**environment, "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            end_session(process)
        # What libraries wrote to files of their own, which outlive a hang.
        for library_log in sorted(Path(scratch).glob("*.log")):
            output.write(library_log.read_bytes())
        # A check is recorded when it starts and when it ends, and the later line counts.
        lines = map(json.loads, results.read_text().splitlines())
        rows = list({line["check"]: Row(part, **line) for line in lines}.values())

    if status is None:
        rows.append(Row(part, "the rest", FAILED, f"stopped at the time limit of {seconds:.0f} s"))
    elif status != 0 and not any(row.outcome == FAILED for row in rows):
        rows.append(Row(part, "the rest", FAILED, f"pytest ended with status {status}; see {log.name}"))
    return rows
