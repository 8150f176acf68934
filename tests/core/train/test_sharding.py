"""Sharding the optimiser changes no result, and no checkpoint."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from safetensors.torch import load_file as load_tensors

from benchmarks.memory import decoder, make_job
from tests.support import agreement
from tests.support.program import MPIRUN, command_line, execute, run, the_error, train
from tests.support.simulated import last_step, on_gpu, read_traces, waits
from tests.support.tiny import make_tiny

# With 13 rows the third step has one, and leaves two of three ranks idle.
JOB = {
    "global_batch_size": 6,
    "max_steps": 4,
    "learning_rate": 2e-3,
    "adam_epsilon": 1e-5,
    "weight_decay": 0.1,
}
JOB |= {"use_peft": False, "adapter": None, "save_steps": 2}
SMALL_CHUNKS = {"RINGTUNE_TEST_SMALL_CHUNKS": "1"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_tiny(tmp_path_factory.mktemp("model"), family="qwen3", dtype=torch.bfloat16)


@pytest.fixture(scope="module")
def job(model):
    return {**model.options, **JOB, "dtype": "float32"}


@pytest.fixture(scope="module")
def start(model):
    return {
        name: tensor.float().numpy()
        for name, tensor in load_tensors(model.model / "model.safetensors").items()
    }


@pytest.fixture(scope="module")
def plain(job, tmp_path_factory):
    return train(tmp_path_factory.mktemp("plain"), **job)


def on(device, ranks):
    return on_gpu(gpus=ranks) if device == "gpu" else {"ranks": ranks}


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_three_ranks_and_a_resume_on_one_and_on_two(device, job, plain, start, tmp_path):
    three = train(tmp_path / "3", **job, shard_optimizer=True, **on(device, 3))
    assert three.summary["plan"]["shard_optimizer"]
    agreement.assert_same_result(three, plain, start)
    for ranks in (1, 2):
        again = {"resume_from_checkpoint": tmp_path / "3/checkpoint-2", "shard_optimizer": True}
        agreement.assert_same_result(
            train(tmp_path / str(ranks), **job, **again, **on(device, ranks)), plain, start
        )


def assert_same_files(found, expected):
    for name in (path.name for path in expected.glob("*.safetensors")):
        left, right = load_file(found / name), load_file(expected / name)
        assert left.keys() == right.keys()
        assert [key for key in right if not np.array_equal(left[key], right[key])] == []


@pytest.mark.parametrize(
    ("device", "options"),
    [
        ("cpu", {"dtype": "bfloat16"}),
        ("cpu", {"dtype": "bfloat16", "optim": "adamw_8bit", "all_reduce_dtype": "bfloat16"}),
        ("cpu", {"dtype": "bfloat16", "use_peft": True, "load_best_model_at_end": True, "eval_steps": 2}),
        ("gpu", {"dtype": "bfloat16", "optim": "paged_adamw_8bit"}),
        ("gpu", {"dtype": "float16", "optim": "paged_adamw_32bit"}),
    ],
    ids=str,
)
def test_in_16_bits_two_ranks_save_the_same_bytes_either_way(device, options, job, model, tmp_path):
    """A sum of two terms has one order, and without clipping the norm's last bits do not count."""
    job = {
        **job,
        **options,
        "max_grad_norm": 0,
        "eval_file": model.data,
        "env": SMALL_CHUNKS,
        **on(device, 2),
    }
    job |= {"micro_batch_tokens": 200, "loss_chunk_tokens": 200}
    whole = train(tmp_path / "whole", **job, shard_optimizer=False)
    sharded = train(tmp_path / "sharded", **job, shard_optimizer=True)
    assert sharded.column("grad_norm") == pytest.approx(whole.column("grad_norm"), rel=1e-6)
    train(
        tmp_path / "resumed",
        **job,
        shard_optimizer=True,
        resume_from_checkpoint=tmp_path / "whole/checkpoint-2",
    )
    for folder in ("sharded", "resumed"):
        assert_same_files(tmp_path / folder / "checkpoint-4", tmp_path / "whole/checkpoint-4")
        assert_same_files(tmp_path / folder, tmp_path / "whole")


def test_a_rank_that_runs_out_of_memory_recovers_alone(job, plain, start, tmp_path):
    found = train(tmp_path, **job, shard_optimizer=True, **on_gpu(gpus=2, failed_allocations="60"))
    assert found.summary["memory_recoveries"] > 0
    agreement.assert_same_result(found, plain, start)


def test_the_host_still_waits_once(job, tmp_path):
    job = {**job, "dtype": "bfloat16", "save_steps": 100, "shard_optimizer": True}
    train(tmp_path / "out", **job, **on_gpu(gpus=2, dry=True, trace=tmp_path / "trace"))
    assert waits(last_step(read_traces(tmp_path / "trace")[0])) == ["cudaEventSynchronize"]


@pytest.fixture
def larger(tmp_path):
    config = decoder("llama", 256, 1024, 4, 4, vocab_size=512)
    return make_job(tmp_path, config, rows=2, tokens=8) | {
        "use_peft": False,
        "dtype": "bfloat16",
        "output_dir": None,
    }


def test_two_ranks_each_hold_half_of_the_masters_and_moments(larger, tmp_path):
    whole, sharded = (
        train(**larger | {"output_dir": tmp_path / str(choice)}, shard_optimizer=choice, ranks=2).summary
        for choice in (False, True)
    )
    saved = (whole["peak_memory_bytes"] - sharded["peak_memory_bytes"]) / whole["trained_parameters"]
    print(f"{saved:.3f} of 12 bytes for each value")
    assert saved == pytest.approx(6, rel=0.02)
    assert sharded["peak_memory_bytes"] <= sharded["planned_memory_bytes"]


def test_the_planner_shards_only_when_it_must_and_suggests_more_ranks(larger, tmp_path):
    ample = train(**larger | {"output_dir": tmp_path / "ample"}, ranks=2).summary
    assert not ample["plan"]["shard_optimizer"]
    job = larger | {
        "memory_limit": int(0.8 * ample["planned_memory_bytes"]),
        "output_dir": tmp_path / "tight",
    }
    assert "2 ranks" in the_error(run("train", **job), status=3)
    # One rank's need is enough.
    ranks = [command_line("train", **job | {"memory_limit": limit}) for limit in (None, job["memory_limit"])]
    process = execute([*MPIRUN, "-np", "1", *ranks[0], ":", "-np", "1", *ranks[1]])
    assert process.returncode == 0, process.stderr
    assert "optimiser sharded" in process.stderr


def test_a_norm_whose_square_overflows_float32(model, tmp_path):
    job = {**model.options, "adapter": None, "lora_alpha": 1e22, "max_steps": 1, "global_batch_size": 4}
    job |= {"dtype": "float32"}
    found, plain = (
        train(tmp_path / str(shard), **job, shard_optimizer=shard, ranks=2) for shard in (True, False)
    )
    assert 2e19 < plain.column("grad_norm")[0] < 1e30
    assert found.column("grad_norm") == pytest.approx(plain.column("grad_norm"), rel=1e-5)
