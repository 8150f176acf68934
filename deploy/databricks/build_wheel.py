"""The bundle's build job: compiles ringtune on the runtime, and leaves the wheel and init.sh in a volume."""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path


def build(source: Path, wheels: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # Workspace files are slow, and volumes cannot be written as a linker or a zip writer would.
        copy = Path(scratch, "source")
        shutil.copytree(source, copy, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("dist"))
        # CUDA 12 whatever the driver, since the runtime's nvcc is of that release and V100s need it.
        environment = {**os.environ, "RINGTUNE_CUDA_MAJOR": "12", "RINGTUNE_CACHE": scratch}
        environment.pop("PYTHONPATH", None)

        setup = copy / "deploy" / "setup.sh"
        setup.chmod(0o755)
        subprocess.run([setup, "--nvcc"], env=environment, check=True)  # which installs make too
        subprocess.run(["make", "-C", copy, "wheel", "PRESET=cuda12"], env=environment, check=True)

        (wheel,) = copy.glob("dist/ringtune-*.whl")
        wheels.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(wheel, wheels / wheel.name)
        shutil.copyfile(copy / "deploy" / "databricks" / "init.sh", wheels / "init.sh")
        for older in wheels.glob("ringtune-*.whl"):
            if older.name != wheel.name:
                older.unlink()
        print(f"Built {wheels / wheel.name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the top folder of ringtune's source")
    parser.add_argument("wheels", type=Path, help="a folder in a volume")
    arguments = parser.parse_args()
    build(arguments.source, arguments.wheels)
