"""`make gpu-kit`: packs a build, its checks and their libraries into one folder that runs anywhere."""

import argparse
import shutil
import sys
from pathlib import Path

from deploy.gpu_kit import elf, glibc, open_mpi
from deploy.tools import SOURCE, cache_entry

LARGEST_BYTES = 50_000_000
PROGRAMS = ["ringtune", "tests/gpu_kernel_tests"]
# The kit mirrors the checkout, so that imports and paths hold in both.
PYTHON_FILES = [
    "benchmarks/byte_tokenizer.py",
    "benchmarks/contenders.py",
    "benchmarks/product_rate.py",
    "benchmarks/python_stack.py",
    *(f"deploy/gpu_kit/{name}.py" for name in ("machine", "parts", "table")),
    "tests/conftest.py",
    *(str(path.relative_to(SOURCE)) for path in SOURCE.glob("tests/support/*.py")),
    *(str(path.relative_to(SOURCE)) for path in SOURCE.glob("tests/gpu_kit/*.py")),
]


def make_empty(kit: Path) -> None:
    if (kit / "deploy/gpu_kit").is_dir() and (kit / "run.py").is_file():
        shutil.rmtree(kit)
    if kit.exists() and any(kit.iterdir()):
        sys.exit(f"{kit} holds something other than a kit. Name a new folder.")
    kit.mkdir(parents=True, exist_ok=True)


def add_scripts(kit: Path) -> None:
    shutil.copy(SOURCE / "deploy/gpu_kit/run.py", kit)
    shutil.copy(SOURCE / "docs/gpu-kit.md", kit / "README.md")
    shutil.copy(SOURCE / "pyproject.toml", kit)
    for name in map(Path, PYTHON_FILES):
        (kit / name.parent).mkdir(parents=True, exist_ok=True)
        shutil.copy(SOURCE / name, kit / name)
        # Without these, a stray `tests` or `benchmarks` package in that machine's Python would win.
        for package in name.parents[:-1]:
            (kit / package / "__init__.py").touch()


def add_binaries(build: Path, kit: Path) -> list[Path]:
    binaries = {kit / "build" / name: build / name for name in PROGRAMS}
    binaries |= open_mpi.binaries(kit)
    for name, library in elf.libraries_to_bundle(list(binaries.values())).items():
        binaries[kit / "lib" / name] = library
    for copy, original in binaries.items():
        elf.relocate(original, copy, kit / "lib")
    return list(binaries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build with GPU code and the test programs")
    parser.add_argument("kit", type=Path, help="the folder to make; an earlier kit there is replaced")
    given = parser.parse_args()
    build, kit = given.build.resolve(), given.kit.resolve()
    if missing := [name for name in PROGRAMS if not (build / name).is_file()]:
        sys.exit(f"{build} lacks {', '.join(missing)}. `make gpu-kit` builds them, given a CUDA preset.")
    if not open_mpi.is_relocatable():
        sys.exit("The kit takes its mpirun from Open MPI 4, and this machine has another MPI.")

    make_empty(kit)
    add_scripts(kit)
    open_mpi.add_launcher(kit)
    least_glibc = glibc.lower_requirement(add_binaries(build, kit), kit / "lib")
    size = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
    if size >= LARGEST_BYTES:
        sys.exit(f"{kit} takes {size / 1e6:.1f} MB, and must stay under {LARGEST_BYTES / 1e6:.0f} MB.")
    torch_version = cache_entry(build, "TORCH_DESCRIPTION").split(";")[1]
    print(
        f"{kit}: {size / 1e6:.1f} MB, for glibc {least_glibc} or newer and torch {torch_version}, "
        f"GPU architectures: {cache_entry(build, 'RINGTUNE_CUDA_ARCHITECTURES')}"
    )


if __name__ == "__main__":
    main()
