"""Finds the libraries that binaries load, and makes copies that find them in the kit."""

import os
import re
import shutil
import sys
from pathlib import Path

from deploy.tools import output_of

# The C and C++ runtimes must suit that machine's loader and driver, and the rest comes with its torch.
LEFT_TO_THE_MACHINE = re.compile(
    r"(lib(c|m|dl|rt|pthread|util|resolv|stdc\+\+|gcc_s)\.so|ld-linux"
    r"|lib(torch|c10|gomp|nccl|cuda|cublas))"
)


def libraries_to_bundle(binaries: list[Path]) -> dict[str, Path]:
    """By the name that the loader asks for. What only torch loads is never reached."""
    found: dict[str, Path] = {}
    waiting = list(binaries)
    while waiting:
        binary = waiting.pop()
        needed = output_of("patchelf", "--print-needed", binary).split()
        names = [name for name in needed if name not in found and not LEFT_TO_THE_MACHINE.match(name)]
        if not names:
            continue
        places = dict(re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", binary)))
        for name in names:
            if name not in places:
                sys.exit(f"{binary} needs {name}, which this machine lacks.")
            found[name] = Path(places[name])
            waiting.append(found[name])
    return found


def relocate(original: Path, copy: Path, libraries: Path) -> None:
    """The search path is in each file and not in the environment, where Python would pick it up too."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(original, copy)
    copy.chmod(0o755)
    output_of("strip", "--strip-unneeded", copy)
    search_path = f"$ORIGIN/{os.path.relpath(libraries, copy.parent)}"
    # RPATH comes before LD_LIBRARY_PATH, which may name another MPI.
    output_of("patchelf", "--force-rpath", "--set-rpath", search_path, copy)
