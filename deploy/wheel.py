"""`make wheel`: packs a build as a wheel that needs no compiler and no system packages."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from deploy.tools import SOURCE, cache_entry, output_of

OPEN_MPI = "libmpi.so.40"
# Other packages bring these. The site's MPI knows its network and its scheduler.
NOT_BUNDLED = [
    OPEN_MPI,
    "libtorch*",
    "libc10*",
    "libgomp*",
    "libcublas*",
    "libcudart*",
    "libnccl*",
    "libarrow*",
    "libparquet*",
]
# Where the extra's library is: for a copy that ringtune.program makes, and in an environment.
MPI_FOLDERS = ["$ORIGIN/../../lib", "$ORIGIN/../../../.."]


def module(name: str, *words: object) -> None:
    output_of(sys.executable, "-m", name, *words)


def add_program(build: Path, scratch: Path, programs: Path) -> None:
    output_of(
        cache_entry(build, "CMAKE_COMMAND"), "--install", build, "--prefix", scratch, "--component", "program"
    )
    shutil.move(scratch / "lib/ringtune/ringtune/bin", programs)
    if OPEN_MPI not in output_of("patchelf", "--print-needed", programs / "ringtune").split():
        sys.exit(f"{build} is not built with Open MPI, which a wheel needs. Load it, and build again.")
    for binary in programs.glob("*ringtune*"):
        folders = output_of("patchelf", "--print-rpath", binary).strip().split(":")
        kept = [folder for folder in folders if folder.startswith("$ORIGIN")]
        output_of("patchelf", "--force-rpath", "--set-rpath", ":".join(kept), binary)
    needs = programs / "built_for.json"
    needs.write_text(json.dumps(json.loads(needs.read_text()) | {"mpi": OPEN_MPI}))


def unpack(folder: Path) -> Path:
    (wheel,) = folder.glob("*.whl")
    module("wheel", "unpack", wheel, "--dest", folder)
    wheel.unlink()
    (tree,) = folder.iterdir()
    return tree


def pack(build: Path, folder: Path) -> Path:
    with tempfile.TemporaryDirectory() as name:
        plain, repaired = Path(name, "plain"), Path(name, "repaired")
        flags = ["--no-build-isolation", "--no-deps", "--no-index", "--config-settings=wheel.cmake=false"]
        module("pip", "wheel", *flags, "--config-settings=wheel.platlib=true", "--wheel-dir", plain, SOURCE)
        tree = unpack(plain)
        add_program(build, Path(name, "installed"), tree / "ringtune/bin")
        module("wheel", "pack", tree, "--dest-dir", plain)
        excluded = [f"--exclude={pattern}" for pattern in NOT_BUNDLED]
        module(
            "auditwheel",
            "repair",
            *plain.glob("*.whl"),
            *excluded,
            "-z",
            0,
            "--lib-sdir=/bin/lib",
            "-w",
            repaired,
        )

        # auditwheel drops the folders that lie outside the wheel.
        tree = unpack(repaired)
        program = tree / "ringtune/bin/ringtune"
        folders = [output_of("patchelf", "--print-rpath", program).strip(), *MPI_FOLDERS]
        output_of("patchelf", "--force-rpath", "--set-rpath", ":".join(folders), program)
        module("wheel", "pack", tree, "--dest-dir", repaired)
        (wheel,) = repaired.glob("*.whl")
        folder.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(wheel, folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a finished build")
    parser.add_argument("folder", type=Path, help="where the wheel goes")
    given = parser.parse_args()
    print(pack(given.build.resolve(), given.folder))
