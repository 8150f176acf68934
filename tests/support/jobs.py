"""Runs the program on a job's file."""

import json

from tests.support.program import run


def write_job(path, **options):
    path.write_text(json.dumps(options, default=str, indent=1))
    return path


def run_job(command, file, **flags):
    return run(command, config=file, **flags)


def done(command, file, **flags):
    """The JSON lines and the log of a command that must succeed."""
    process = run_job(command, file, **flags)
    assert process.returncode == 0, process.stderr
    return [json.loads(line) for line in process.stdout.splitlines()], process.stderr
