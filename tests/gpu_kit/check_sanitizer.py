"""The kernel tests under compute-sanitizer. Arrays have no guard zones here, so that stray reads show too."""

import os
import shutil

import pytest

from tests.gpu_kit.device import ON_GPU
from tests.gpu_kit.kernel_tests import GPU_TESTS, count_passed, run_tests

FLOAT32_KERNELS = "Nf4Float32Test.*/unguarded*:L2NormTest.*/unguarded*"
LONG_TESTS = "*RealVocabulary*:*MoreThanOnePassOfTheGrid*"
FILTERS = {
    # Every kernel, in one dtype.
    "memcheck": f"*/unguarded_bfloat16:{FLOAT32_KERNELS}-{LONG_TESTS}",
    # Far slower, so only reductions through shared memory.
    "racecheck": "RmsNormTest.Forward/unguarded_bfloat16:*.LogitsFarFromZero/unguarded_bfloat16"
    ":*.RanksThatDiffer*/unguarded_bfloat16:*.EachRowHasItsOwnLists/unguarded_bfloat16",
}


@pytest.mark.parametrize("tool", FILTERS)
def test_compute_sanitizer(tool, show):
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(f"{toolkit}/bin/compute-sanitizer")
    if not ON_GPU:
        pytest.skip("it needs a GPU")
    if not sanitizer:
        pytest.skip(f"it is neither on the PATH nor in {toolkit}/bin")
    process = run_tests(GPU_TESTS, FILTERS[tool], under=[sanitizer, "--tool", tool, "--error-exitcode", "1"])
    if "Device not supported" in process.stdout + process.stderr:
        pytest.skip("it does not support this device or sandbox")
    show(f"{count_passed(process)} tests")
