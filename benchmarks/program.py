"""Calls the built program, for the scripts that try published models and data sets."""

import json
from typing import Any

from benchmarks.contenders import execute


def ringtune(command: str, **options: object) -> list[Any]:
    """Returns what it printed: a training's summary, or a JSON value for each line."""
    words = ["build/ringtune", command, *(f"--{name}={value}" for name, value in options.items())]
    output = execute(words).output
    return [json.loads(output)] if command == "train" else list(map(json.loads, output.splitlines()))
