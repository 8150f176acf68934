"""What the scripts that pack a build have in common."""

import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]


def output_of(*words: object) -> str:
    process = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if process.returncode != 0:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{process.stdout}{process.stderr}")
    return process.stdout


def cache_entry(build: Path, name: str) -> str:
    lines = (build / "CMakeCache.txt").read_text().splitlines()
    return next(line.partition("=")[2] for line in lines if line.startswith(f"{name}:"))
