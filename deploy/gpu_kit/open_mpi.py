"""The part of this machine's Open MPI 4 that a job on one node needs."""

import shutil
from pathlib import Path

from deploy.gpu_kit.elf import libraries_to_bundle
from deploy.tools import output_of

# Shared memory between ranks, and loopback to mpirun. No ssh, no scheduler, no network cards.
COMPONENTS = {
    "allocator": "basic bucket",
    "bml": "r2",
    "btl": "self vader",
    "coll": "basic libnbc self tuned",
    "errmgr": "default_app default_hnp",
    "ess": "hnp pmi",
    "filem": "raw",
    "grpcomm": "direct",
    "iof": "hnp",
    "odls": "default",
    "oob": "tcp",
    "osc": "sm",
    "plm": "isolated",
    "pmix": "*3x",
    "pml": "ob1",
    "reachable": "weighted",
    "regx": "fwd",
    "rmaps": "round_robin",
    "rml": "oob",
    "routed": "direct radix",
    "rtc": "hwloc",
    "schizo": "ompi orte",
    "shmem": "mmap",
    "state": "app hnp",
}


def is_relocatable() -> bool:
    return bool(shutil.which("ompi_info")) and output_of("ompi_info", "--version").startswith("Open MPI v4.")


def installed_folder(name: str) -> Path:
    return Path(output_of("ompi_info", "--parsable", "--path", name).split(":", 2)[2].strip())


def binaries(kit: Path) -> dict[Path, Path]:
    """Each one's place in the kit, and its original."""
    found = {kit / "mpi/bin/orterun": installed_folder("bindir") / "orterun"}
    folder = installed_folder("pkglibdir")
    for framework, names in COMPONENTS.items():
        for name in names.split():
            # One that has no file is built into the library.
            for component in folder.glob(f"mca_{framework}_{name}.so"):
                found[kit / "mpi/components" / component.name] = component
    if pmix := libraries_to_bundle(list(found.values())).get("libpmix.so.2"):
        for component in pmix.resolve().parent.glob("pmix/*.so"):
            found[kit / "mpi/pmix" / component.name] = component
    return found


def add_launcher(kit: Path) -> None:
    (kit / "mpi/help").mkdir(parents=True)
    for messages in installed_folder("pkgdatadir").glob("help-*.txt"):
        shutil.copy(messages, kit / "mpi/help")
    shutil.copy(Path(__file__).with_name("mpirun.sh"), kit / "mpi/mpirun")
