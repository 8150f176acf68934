"""Each mistake of sabotage.cpp, planted in the shipped program, fails a run that otherwise passes."""

import signal

import pytest

from benchmarks.contenders import ALL_BLOCKS
from tests.support import agreement
from tests.support.paths import built_program
from tests.support.program import read_adapter, run, the_error, train
from tests.support.simulated import FAULT_STATUS, on_gpu


@pytest.fixture
def job(tiny):
    offloading = {"activation_offloading": True, "recomputed_blocks": ALL_BLOCKS}
    return {**tiny.options, **offloading, "max_steps": 2, "global_batch_size": 2, "dtype": "float32"}


def planting(mistake, gpus=1):
    options = on_gpu(gpus=gpus)
    library = built_program("simulator/libsabotage.so")
    assert library.exists(), "the loader would only warn"
    return {**options, "env": {"LD_PRELOAD": str(library), "SABOTAGE": mistake}}


def test_without_a_mistake_the_run_passes(job, tiny, tmp_path):
    found = train(tmp_path / "found", **job, **planting("none", gpus=2))
    agreement.assert_same_result(found, train(tmp_path / "expected", **job), read_adapter(tiny.adapter))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("computation does not wait", "does not wait for a copy's destination"),
        ("copy does not wait", "a race: a copy's"),
        ("host pointer", "is a host pointer"),
        ("short leading dimension", "and a leading dimension of"),
    ],
)
def test_a_fault_is_named(mistake, cause, job, tmp_path):
    process = run("train", **job, output_dir=tmp_path, **planting(mistake))
    assert process.returncode == FAULT_STATUS, process.stderr
    assert cause in process.stderr.partition("simulated GPU: fault: ")[2].splitlines()[0]


def test_a_copy_that_the_host_does_not_wait_for_has_not_arrived(job, tmp_path):
    process = run("train", **job, output_dir=tmp_path, **planting("host does not wait"))
    assert "matrix product wrong" in the_error(process, status=1)


def test_the_host_cannot_read_device_memory(job, tmp_path):
    process = run("train", **job, output_dir=tmp_path, **planting("host reads the device"))
    assert process.returncode == 128 + signal.SIGSEGV, process.stderr


def test_a_leading_dimension_that_cublas_would_take_gives_other_gradients(job, tiny, tmp_path):
    found = train(tmp_path / "found", **job, **planting("dense leading dimension"))
    with pytest.raises(AssertionError, match="tensors differ"):
        agreement.assert_same_result(found, train(tmp_path / "expected", **job), read_adapter(tiny.adapter))


def test_a_rank_that_touches_another_ranks_gpu(job, tmp_path):
    process = run("train", **job, output_dir=tmp_path, **planting("context on the first GPU", gpus=2))
    assert process.returncode != 0
    assert "simulated GPU: fault: a second context" in process.stderr


def test_two_ranks_on_one_gpu(job, tmp_path):
    process = run("train", **job, output_dir=tmp_path, ranks=2, **planting("two ranks on one GPU"))
    assert "Duplicate GPU" in the_error(process, status=1)
