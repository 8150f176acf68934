"""Runs the GoogleTest programs that compare each kernel with its float64 formula."""

import re

from tests.support.paths import built_program
from tests.support.program import execute

GPU_TESTS = built_program("gpu_kernel_tests")
NO_GPU_STATUS = 77


def run_tests(program, pattern, under=()):
    process = execute([*under, program, "--gtest_brief=1", f"--gtest_filter={pattern}"])
    print(process.stdout, process.stderr)
    return process


def count_passed(process):
    """Of a run in which all must have passed."""
    failed = re.findall(r"\[  FAILED  \] ([\w./]+)", process.stdout)
    ending = (process.stdout + process.stderr)[-120:]
    assert process.returncode == 0, f"status {process.returncode}: {', '.join(failed) or ending}"
    passed = int(re.search(r"\[  PASSED  \] (\d+)", process.stdout)[1])
    assert passed > 0, "no test matches the filter"
    return passed
