"""Fails unless every shipped CUDA kernel, in each of its instantiations, ran in the stand-in tests."""

import argparse
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

SOURCE_SUFFIXES = {".cu", ".cuh", ".cpp", ".cc", ".h", ".hpp", ".inc"}
COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
# The first name before a parenthesis that is not an attribute such as __launch_bounds__.
KERNEL = re.compile(r"\b__global__\b(?:\s*__\w+\s*(\((?:[^()]|\([^()]*\))*\))|[^(])*?\b((?!__)\w+)\s*[(<]")


def shipped_sources(root):
    for folder, subfolders, files in os.walk(root):
        if "CMakeCache.txt" in files or "pyvenv.cfg" in files:
            subfolders.clear()
            continue
        subfolders[:] = [
            name for name in subfolders if name[0] != "." and Path(folder, name) != root / "tests"
        ]
        yield from (Path(folder, name) for name in files if Path(name).suffix in SOURCE_SUFFIXES)


def kernels_in(source):
    code = COMMENT_OR_STRING.sub(" ", source)
    names = [match[2] for match in KERNEL.finditer(code)]
    # One that the pattern cannot read must fail the check, not escape it.
    return names + ["(unreadable)"] * (len(re.findall(r"\b__global__\b", code)) - len(names))


def functions_in(program):
    """The symbol of each function in the program, with its readable form."""

    def names(*options):
        command = ["nm", "--defined-only", "--no-sort", *options, program]
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
        return [name for _, kind, name in (line.split(" ", 2) for line in lines) if kind in "tTW"]

    return dict(zip(names(), names("--demangle"), strict=True))


def problems(root, functions, launched):
    files = defaultdict(list)
    for path in sorted(shipped_sources(root)):
        for name in kernels_in(path.read_text(errors="replace")):
            files[name].append(str(path.relative_to(root)))
    if not files:
        yield f"no kernel was found under {root}"
    for name, paths in files.items():
        if len(paths) > 1:
            yield f"{', '.join(paths)}: {name} names several kernels, so their runs cannot be told apart"
        # An enumerator among the template's arguments is spelt as a cast.
        signature = re.compile(rf"(void )?[\w:]*\b{re.escape(name)}(<(?:[^()]|\([\w:]+\))*>)?\([^()]*\)")
        instances = {
            symbol: text
            for symbol, text in functions.items()
            if signature.fullmatch(text.replace("(anonymous namespace)::", ""))
        }
        if not instances:
            yield f"{paths[0]}: {name} is not in the test program"
        yield from (
            f"{paths[0]}: no test ran {text}" for symbol, text in instances.items() if symbol not in launched
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the source tree")
    parser.add_argument("program", type=Path, help="stand_in_kernel_tests")
    parser.add_argument("record", type=Path, help="the file that it wrote to RINGTUNE_LAUNCH_RECORD")
    arguments = parser.parse_args()
    launched = set(arguments.record.read_text().split())
    found = list(problems(arguments.root, functions_in(arguments.program), launched))
    if found:
        sys.exit("\n".join([*found, "Each kernel needs a test in tests/kernels/ops that launches it."]))


if __name__ == "__main__":
    main()
