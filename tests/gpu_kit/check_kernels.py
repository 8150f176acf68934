"""Each kernel against its formula. A process for each suite, since a fault on a GPU spoils what follows."""

import re

import pytest

from tests.gpu_kit.device import ON_GPU
from tests.gpu_kit.kernel_tests import GPU_TESTS, NO_GPU_STATUS, count_passed, run_tests
from tests.support.program import execute


def suites():
    return re.findall(r"^([\w/]+)\.", execute([GPU_TESTS, "--gtest_list_tests"]).stdout, re.MULTILINE)


def test_the_gpu_tests_start():
    process = execute([GPU_TESTS, "--gtest_list_tests"])
    if process.returncode == NO_GPU_STATUS and not ON_GPU:
        pytest.skip(process.stdout.removeprefix("Skipped: "))
    assert process.returncode == 0, process.stdout + process.stderr


# If none can be listed, the one run of them all says why.
@pytest.mark.skipif(not ON_GPU, reason="the kernels need a GPU")
@pytest.mark.parametrize("suite", suites() or ["*"])
def test_suite(suite, show):
    show(f"{count_passed(run_tests(GPU_TESTS, f'{suite}.*'))} tests")
