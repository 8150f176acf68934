"""Runs clang-tidy on the given sources, except those that passed before with the same inputs.

Usage: tidy.py BUILD_FOLDER SOURCE...   The sources must have been compiled, since Ninja lists their headers.

Most of the time goes into the headers, so a folder's sources are joined into one file and checked together. A
source that is blamed there is checked again alone, and only that verdict counts.
With RINGTUNE_EXHAUSTIVE=1, each is checked alone, which also finds an include that only its neighbours have.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from bisect import bisect
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path.cwd()
XDG_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PASSED = Path(os.environ.get("RINGTUNE_CACHE") or XDG_CACHE / "ringtune") / "tidy"
# A tenth of the default. At that, following paths through LibTorch and GoogleTest takes most of a cold run.
ANALYSER_BUDGET = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=22500"]
# Otherwise a function that a joined source calls would not be analysed by itself too.
ANALYSER_BUDGET += ["-Xclang", "-analyzer-inlining-mode=all"]
MOST_JOINED = 1 if os.environ.get("RINGTUNE_EXHAUSTIVE") else 20
# A line that declares a name at the outermost level. Kernels, and each op's overload of `run`, cannot clash.
DECLARATION = re.compile(
    r"^(?:(?:struct|class|enum class|enum) (\w+)"
    r"|(?!TEST|namespace|template|__global__|void run\()\w[^(=\n]*?[ *&]([\w:]+) ?[({=\[,]).*",
    re.MULTILINE,
)
# Lines that need not be repeated in a joined file, and would be reported if they were.
ONCE = re.compile(r"#include |using \w+(::\w+)+;")


@dataclass
class Unit:
    source: Path
    flags: list[str]
    inputs: list[Path]


def flags_for_clang(command: str) -> list[str]:
    """What decides the meaning of the code. GCC's precompiled header and tuning flags are no use to clang."""
    words = shlex.split(command)
    flags = ["-x", "c++"]
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word.startswith(("-D", "-I", "-std=")):
            flags.append(word)
        elif word in ("-isystem", "-include") and "cmake_pch" not in following:
            flags += [word, following]
    return flags


def inputs_by_object(build: Path) -> dict[Path, list[Path]]:
    listing = subprocess.run(["ninja", "-t", "deps"], cwd=build, check=True, capture_output=True, text=True)
    inputs = {}
    for block in listing.stdout.strip().split("\n\n"):
        title, *paths = block.splitlines()
        inputs[build / title.split(": #deps")[0]] = [resolved(build / path.strip()) for path in paths]
    return inputs


def compiled_units(build: Path) -> dict[Path, Unit]:
    inputs = inputs_by_object(build)
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, output = Path(entry["file"]), build / entry["output"]
        # Kernels are checked as the CUDA stand-in compiles them: as plain C++.
        if Path(shlex.split(entry["command"])[0]).name != "nvcc" and output in inputs:
            flags = flags_for_clang(entry["command"])
            # A batch of a unity build includes its sources.
            for own in [source, *(path for path in inputs[output] if path.suffix == ".cpp")]:
                units.setdefault(own, Unit(own, flags, inputs[output]))
    return units


@cache
def resolved(path: Path) -> Path:
    return path.resolve()


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def portable(text: str) -> str:
    return text.replace(str(ROOT), "")


def fingerprint(group: list[Unit], version: str) -> str:
    """It is the same in any checkout, and changes with the group's sources, their inputs and this script."""
    first = group[0]
    configs = [folder / ".clang-tidy" for folder in first.source.parents if folder.is_relative_to(ROOT)]
    inputs = {*configs, *(path for unit in group for path in unit.inputs)}
    files = [f"{path} {digest(path)}" for path in inputs if path.exists() and "cmake_pch" not in path.name]
    parts = [version, digest(Path(__file__)), *map(portable, first.flags)]
    parts += [portable(str(unit.source)) for unit in group] + sorted(map(portable, files))
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def run_tidy(source: Path, flags: list[str]) -> str:
    """What it reports; empty for a clean file."""
    command = ["clang-tidy", "--quiet", str(source), "--", *flags, *ANALYSER_BUDGET]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return (result.stdout or f"{source}: clang-tidy failed") if result.returncode != 0 else ""


def declarations(source: Path) -> dict[str, str]:
    """What each name means. Only an alias can mean the same in two sources."""
    return {
        found[1] or found[2]: found[0] if found[0].startswith("using ") else str(source)
        for found in DECLARATION.finditer(source.read_text())
    }


def groups_of(units: list[Unit]) -> list[list[Unit]]:
    """The sources of a group have the same folder and flags, and no name with two meanings."""
    groups: list[tuple[list[Unit], dict[str, str]]] = []
    for unit in units:
        names = declarations(unit.source)
        for group, taken in groups:
            is_alike = (group[0].source.parent, group[0].flags) == (unit.source.parent, unit.flags)
            clashes = any(taken.get(name, meaning) != meaning for name, meaning in names.items())
            if is_alike and len(group) < MOST_JOINED and not clashes:
                group.append(unit)
                taken |= names
                break
        else:
            groups.append(([unit], names))
    return sorted((group for group, _ in groups), key=len, reverse=True)


def blamed_when_joined(group: list[Unit]) -> list[Unit]:
    lines: list[str] = []
    starts = []
    for unit in group:
        starts.append(len(lines) + 1)
        earlier = set(lines)
        lines += [
            line for line in unit.source.read_text().split("\n") if not (ONCE.match(line) and line in earlier)
        ]
    # In that folder it gets its .clang-tidy, and with that suffix no build or test takes it for a source.
    with tempfile.NamedTemporaryFile("w", suffix=".joined", dir=group[0].source.parent) as joined:
        joined.write("\n".join(lines))
        joined.flush()
        report = run_tidy(Path(joined.name), group[0].flags)
    if not report:
        return []
    numbers = re.findall(rf"^{re.escape(joined.name)}:(\d+):\d+: error", report, re.MULTILINE)
    blamed = {bisect(starts, int(number)) - 1 for number in numbers}
    # A finding in a header belongs to no one source.
    return [group[index] for index in sorted(blamed)] or group


def failing(group: list[Unit]) -> list[Unit]:
    suspects: list[Unit] = []
    while len(group) > 1:
        blamed = blamed_when_joined(group)
        suspects += blamed
        # A compiler's error stops the checks, so the others must still pass without those.
        group = [unit for unit in group if unit not in blamed] if blamed else []
    failures = []
    for unit in suspects + group:
        if report := run_tidy(unit.source, unit.flags):
            print(report, flush=True)
            failures.append(unit)
        elif unit in suspects:
            print(f"{unit.source} is clean alone but not beside the rest of its folder, which costs time")
    return failures


def main() -> int:
    units = compiled_units(Path(sys.argv[1]).resolve())
    sources = [Path(name).resolve() for name in sorted(sys.argv[2:])]
    if missing := [str(source) for source in sources if source not in units]:
        print("clang-tidy cannot check what the build does not compile (try PRESET=ci):", *missing)
        return 1
    version = subprocess.run(["clang-tidy", "--version"], check=True, capture_output=True, text=True).stdout
    PASSED.mkdir(parents=True, exist_ok=True)

    def check(group: list[Unit]) -> list[Unit]:
        stamp = PASSED / fingerprint(group, version)
        if stamp.exists():
            return []
        found = failing(group)
        if not found:
            stamp.touch()
        return found

    # A source's verdict can depend on its neighbours, so the groups must not depend on what passed before.
    groups = groups_of([units[source] for source in sources])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = [unit for found in pool.map(check, groups) for unit in found]
    print(f"clang-tidy: {len(sources) - len(failures)} of {len(sources)} files are clean")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
