"""The script that runs clang-tidy, on a small project whose b.cpp and c.cpp are compiled as one batch."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import ROOT

TOOLS = Path(sys.executable).parent
pytestmark = pytest.mark.skipif(not (TOOLS / "clang-tidy").exists(), reason="needs deploy/setup.sh --lint")

CMAKE_LISTS = """cmake_minimum_required(VERSION 3.25)
set(CMAKE_CXX_COMPILER_WORKS ON)
project(small CXX)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_library(small OBJECT b.cpp c.cpp a.cpp)
set_target_properties(small PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 2 UNITY_BUILD_RELOCATABLE ON)
target_include_directories(small PRIVATE {outside})
# Like a precompiled header, it gives the compiler what clang-tidy does not get.
target_compile_options(small PRIVATE -includecstdint)
"""
CLEAN = {
    ".clang-tidy": "Checks: -*,modernize-use-nullptr\nWarningsAsErrors: '*'\n",
    "a.cpp": "#include <cstdint>\nint a = 0;\n",
    "b.cpp": "#include <outside.h>\nint b = 0;\n",
    "c.cpp": "int c = 0;\n",
}
BORROWS_AN_INCLUDE = "std::int64_t c = 0;\n"


class Project:
    def __init__(self, scratch, name="checkout"):
        self.folder, self.stamps = scratch / name, scratch / "cache" / "tidy"
        outside = scratch / "include"
        outside.mkdir(exist_ok=True)
        (outside / "outside.h").touch()
        self.folder.mkdir()
        self.write({**CLEAN, "CMakeLists.txt": CMAKE_LISTS.format(outside=outside)})
        self.call("cmake", "-G", "Ninja", "-B", "build").check_returncode()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).write_text(text)

    def call(self, *command, exhaustive=""):
        variables = {
            "PATH": f"{TOOLS}:{os.environ['PATH']}",
            "RINGTUNE_CACHE": str(self.stamps.parent),
            "RINGTUNE_EXHAUSTIVE": exhaustive,
        }
        return subprocess.run(
            command, cwd=self.folder, env=os.environ | variables, capture_output=True, text=True
        )

    def tidy(self, exhaustive=""):
        self.call("ninja", "-C", "build").check_returncode()
        script = [sys.executable, ROOT / ".ci/tidy.py", "build", "a.cpp", "b.cpp", "c.cpp"]
        result = self.call(*script, exhaustive=exhaustive)
        return result.returncode, result.stdout.splitlines()[-1]


ALL_CLEAN = (0, "clang-tidy: 3 of 3 files are clean")
ONE_FAILS = (1, "clang-tidy: 2 of 3 files are clean")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("source", ["a.cpp", "b.cpp", "c.cpp"])
def test_a_finding_fails_every_run_until_it_is_mended(project, source):
    assert project.tidy() == ALL_CLEAN
    project.write({source: CLEAN[source] + "int* pointer = 0;\n"})
    assert [project.tidy(), project.tidy()] == [ONE_FAILS, ONE_FAILS]
    project.write(CLEAN)
    assert project.tidy() == ALL_CLEAN


def test_the_verdict_is_that_of_an_empty_cache(project):
    assert project.tidy() == ALL_CLEAN
    for change in ({"c.cpp": BORROWS_AN_INCLUDE}, {"a.cpp": "int a = 0;\n"}):
        project.write(change)
        verdict = project.tidy()
        shutil.rmtree(project.stamps)
        assert project.tidy() == verdict
    assert verdict == ONE_FAILS


def test_an_exhaustive_run_finds_an_include_that_only_a_neighbour_has(project):
    project.write({"c.cpp": BORROWS_AN_INCLUDE})
    assert [project.tidy(), project.tidy(exhaustive="1")] == [ALL_CLEAN, ONE_FAILS]


def test_another_checkout_has_nothing_to_check(tmp_path):
    # Their paths sort before and after that of the header outside.
    first, second = Project(tmp_path, "a_checkout"), Project(tmp_path, "z_checkout")
    assert first.tidy() == ALL_CLEAN
    stamps = set(first.stamps.iterdir())
    assert stamps
    assert second.tidy() == ALL_CLEAN
    assert set(first.stamps.iterdir()) == stamps
