"""What the driver hands to a node, and what it gets back."""

import os
from dataclasses import dataclass
from pathlib import Path

from ringtune.errors import TrainingError
from ringtune.program import program_path
from ringtune.spark.mpi import mpirun_in


@dataclass(frozen=True)
class Job:
    flags: list[str]
    config: tuple[str, bytes] | None  # its name and content, since workers may not see the driver's file
    output_dir: Path
    staging_dir: Path  # made by the driver, so it also shows whether a worker shares output_dir
    has_staged_rows: bool
    working_dir: Path
    environment: dict[str, str]
    ranks_per_worker: int | None
    on_cpu: bool

    def command(self, scratch: Path) -> list[str]:
        """For one rank of this node."""
        files = []
        if self.config:
            name, content = self.config
            copy = scratch / "config" / name
            copy.parent.mkdir()
            copy.write_bytes(content)
            files.append(str(copy))
        return [self.program(), "train", *files, *self.flags]

    def program(self) -> str:
        mpirun = mpirun_in({**os.environ, **self.environment})
        try:
            return self.environment.get("RINGTUNE_PROGRAM") or str(program_path(mpirun))
        except (OSError, RuntimeError) as error:
            raise TrainingError(str(error)) from None


@dataclass(frozen=True)
class Outcome:
    """Read on the node that wrote them, as another's view of shared storage may lag."""

    summary: str
    metrics: bytes

    @classmethod
    def read(cls, output_dir: Path) -> "Outcome":
        summary = (output_dir / "summary.json").read_text("utf-8")
        try:
            return cls(summary, (output_dir / "metrics.jsonl").read_bytes())
        except OSError:
            return cls(summary, b"")
