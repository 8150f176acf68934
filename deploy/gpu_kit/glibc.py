"""Lets a kit made on Debian 12 (glibc 2.36) start on Ubuntu 22.04 (2.35).

Only libevent, which Open MPI uses, asks for 2.36, and only for arc4random. The loader looks for a version in
the library that is named, but for a symbol in all of them. So libevent is pointed at a small library that
declares its versions and defines arc4random, and it gets everything else from the machine's glibc as before.
"""

import re
import tempfile
from pathlib import Path

from deploy.tools import output_of

BACKPORT = "libarc4random.so"
BACKPORTED_VERSION = "2.36"
BACKPORTED_SYMBOLS = {"arc4random", "arc4random_buf"}


def imported_symbols(binary: Path) -> dict[str, str]:
    """Each with the glibc version that it asks for."""
    return dict(
        re.findall(r"(\w+)@+GLIBC_([\d.]+)", output_of("nm", "--dynamic", "--undefined-only", binary))
    )


def build_backport(versions: set[str], libraries: Path) -> None:
    exported = "".join(f"{name}; " for name in sorted(BACKPORTED_SYMBOLS))
    with tempfile.NamedTemporaryFile("w") as script:
        for version in sorted(versions):
            script.write(f"GLIBC_{version} {{ {exported if version == BACKPORTED_VERSION else ''}}};\n")
        script.flush()
        source = Path(__file__).with_name("arc4random.c")
        flags = ["-O2", "-shared", "-fPIC", f"-Wl,-soname,{BACKPORT},--version-script,{script.name}"]
        output_of("gcc", *flags, source, "-o", libraries / BACKPORT)


def lower_requirement(binaries: list[Path], libraries: Path) -> str:
    """Returns the oldest glibc that the binaries then run on."""
    declared: set[str] = set()
    required: set[str] = set()
    for binary in binaries:
        symbols = imported_symbols(binary)
        versions = set(symbols.values())
        newer = {name for name, version in symbols.items() if version == BACKPORTED_VERSION}
        if newer and newer <= BACKPORTED_SYMBOLS:
            output_of("patchelf", "--replace-needed", "libc.so.6", BACKPORT, binary)
            declared |= versions
            versions.remove(BACKPORTED_VERSION)
        required |= versions
    if declared:
        build_backport(declared, libraries)
    return max(required, key=lambda version: [int(part) for part in version.split(".")])
