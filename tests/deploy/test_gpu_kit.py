"""Assembles the GPU kit from the build, moves it, and runs its quickest parts."""

import itertools
import os
import re
import shutil
import subprocess
import sys

import pytest

from deploy.gpu_kit import open_mpi
from deploy.gpu_kit.parts import DEADLINE, SECONDS_OF_PART, ends_of
from tests.support.paths import BUILD, ROOT, built_program
from tests.support.simulated import simulator

pytestmark = pytest.mark.skipif(
    not built_program("gpu_kernel_tests").exists() or not open_mpi.is_relocatable(),
    reason="the kit needs a build with GPU code, and Open MPI 4",
)


def python(*arguments, **settings):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **settings)


def assemble(folder):
    return python("-m", "deploy.gpu_kit.assemble", BUILD, folder, cwd=ROOT)


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    process = assemble(folder / "made")
    assert process.returncode == 0, process.stderr
    # This copy loses the file modes.
    return shutil.copytree(folder / "made", folder / "moved kit", copy_function=shutil.copyfile)


def run(kit, folder, *arguments):
    """The exit status, and each part's outcomes."""
    process = python(kit / "run.py", "--device=cpu", "--logs=logs", *arguments, cwd=folder)
    print(process.stdout, process.stderr)
    assert process.stdout.strip() == (folder / "logs/table.txt").read_text().strip()
    assert "CPU mode" in process.stdout.splitlines()[-1]
    outcomes = {}
    for part, outcome in re.findall(r"^(\w+) .*?  (ok|skipped|FAILED)\b", process.stdout, re.MULTILINE):
        outcomes.setdefault(part, set()).add(outcome)
    return process.returncode, outcomes


def test_the_quickest_parts_pass(kit, tmp_path):
    assert run(kit, tmp_path, "doctor", "sanitizer") == (0, {"doctor": {"ok"}, "sanitizer": {"skipped"}})


def test_on_the_simulated_gpu(kit, tmp_path):
    """Tiny models are computed, and the published sizes run dry. All parts take too long for every run."""
    parts = [] if os.environ.get("RINGTUNE_EXHAUSTIVE") else ["doctor", "nccl"]
    words = [
        *simulator(dry_above_mib=180),
        sys.executable,
        kit / "run.py",
        "--device=cuda",
        "--deadline=3000",
    ]
    process = subprocess.run([*words, *parts], capture_output=True, text=True, cwd=tmp_path)
    print(process.stdout)
    assert process.returncode == 0, process.stderr
    assert "GPU mode" in process.stdout.splitlines()[-1]


def test_no_part_can_take_a_later_ones_time():
    ends = ends_of(list(SECONDS_OF_PART), DEADLINE)
    assert [end - start for start, end in itertools.pairwise([0, *ends])] == list(SECONDS_OF_PART.values())
    assert ends[-1] < 8 * 60
    assert ends_of(["speed"], 100) == [100]


def test_the_parts_find_their_imports_and_fixtures_in_gpu_mode(kit):
    environment = {**os.environ, "RINGTUNE_KIT_DEVICE": "cuda", "RINGTUNE_BUILD": str(BUILD)}
    # Not the models: importing transformers would double the time of this file.
    parts = [path for path in kit.glob("tests/gpu_kit/check_*.py") if path.stem != "check_models"]
    process = python(
        "-m",
        "pytest",
        "--setup-plan",
        "-p",
        "tests.gpu_kit.results",
        f"--results={os.devnull}",
        *parts,
        cwd=kit,
        env=environment,
    )
    assert process.returncode == 0, process.stdout


def test_the_program_loads_the_kits_libraries(kit):
    listing = subprocess.run(["ldd", kit / "build/ringtune"], capture_output=True, text=True).stdout
    places = dict(re.findall(r"(lib[\w-]+)\.so\S* => (.*)", listing))
    for library in ("libmpi", "libopen-pal", "libcurl", "libfmt"):
        assert places[library].startswith(str(kit))


def test_a_failing_part_does_not_stop_the_next(kit, tmp_path):
    broken = shutil.copytree(kit, tmp_path / "broken")
    (broken / "build/tests/gpu_kernel_tests").write_text("#!/bin/sh\necho a planted fault; exit 1\n")
    status, outcomes = run(broken, tmp_path, "kernels", "sanitizer")
    assert (status, outcomes["sanitizer"]) == (1, {"skipped"})
    assert "FAILED" in outcomes["kernels"]
    assert "a planted fault" in (tmp_path / "logs/table.txt").read_text()


def test_the_deadline_ends_a_part_and_fails_the_rest(kit, tmp_path):
    status, outcomes = run(kit, tmp_path, "models", "doctor", "--deadline=0.3")
    assert (status, outcomes) == (1, {"models": {"FAILED"}, "doctor": {"FAILED"}})


def test_a_folder_that_is_no_kit_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").touch()
    assert "something other than a kit" in assemble(tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
