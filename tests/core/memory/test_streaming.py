"""Frozen weights that stay on the host change no result."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.memory import decoder, make_job
from tests.support import agreement
from tests.support.architectures import ALIGNED
from tests.support.program import (
    MPIRUN,
    answers,
    command_line,
    execute,
    read_adapter,
    read_result,
    run,
    the_error,
    train,
)
from tests.support.running import start
from tests.support.simulated import last_step, on_gpu, read_traces, waits
from tests.support.tiny import make_tiny

# With 13 rows the third step has one, and leaves two of three ranks idle.
JOB = {
    "global_batch_size": 6,
    "max_steps": 3,
    "lora_dropout": 0.1,
    "learning_rate": 2e-3,
    "adam_epsilon": 1e-6,
}
JOB["dtype"] = "float32"
BLOCKS = 5


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config = {"num_hidden_layers": BLOCKS, "tie_word_embeddings": False}
    return make_tiny(tmp_path_factory.mktemp("model"), config, dtype=torch.bfloat16)


@pytest.fixture(scope="module")
def plain(model, tmp_path_factory):
    return train(tmp_path_factory.mktemp("plain"), **model.options, **JOB, eval_file=model.data)


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_result_is_the_plain_runs(device, ranks, model, plain, tmp_path):
    place = on_gpu(gpus=ranks) if device == "gpu" else {"ranks": ranks}
    lean = {"recomputed_blocks": 3, "mlp_tile_tokens": 16, "micro_batch_tokens": 60} if ranks == 2 else {}
    found = train(
        tmp_path, **model.options, **JOB, eval_file=model.data, stream_weights=True, **lean, **place
    )
    assert found.summary["plan"]["streamed_blocks"] == BLOCKS
    assert "embeddings on the host" in found.log
    agreement.assert_same_result(found, plain, read_adapter(model.adapter))
    assert found.evaluations[-1]["eval_loss"] == pytest.approx(plain.evaluations[-1]["eval_loss"], rel=1e-5)


@pytest.mark.parametrize(
    ("making", "options"),
    [
        ({"family": "bart"}, {"bnb_4bit_use_double_quant": False}),
        ({"family": "phi", "task": "classification"}, {"load_in_4bit": False}),
        ({"config": ALIGNED}, {"fp8": True, "dtype": "bfloat16"}),
    ],
    ids=["bart", "16 bits", "fp8"],
)
def test_each_format_gives_the_same_bytes(making, options, tmp_path):
    tiny = make_tiny(tmp_path, **making, dtype=torch.bfloat16)
    job = {
        **tiny.options,
        **JOB,
        **options,
        "keep_expanded_weights": False,
        "micro_batch_tokens": 100,
        **on_gpu(),
    }
    kept, streamed = (train(tmp_path / str(choice), **job, stream_weights=choice) for choice in (False, True))
    assert streamed.summary["plan"]["streamed_blocks"] > 0
    assert all(np.array_equal(streamed.adapter[name], tensor) for name, tensor in kept.adapter.items())


@pytest.mark.parametrize("family", ["llama", "bart"])
def test_generation(family, model, tmp_path):
    tiny = model if family == "llama" else make_tiny(tmp_path, family="bart")
    job = {**tiny.options, "predict_file": tiny.data, "max_new_tokens": 4, "dtype": "float32"}
    assert answers("predict", **job, stream_weights=True, **on_gpu(gpus=2)) == answers("predict", **job)


def test_each_pass_fetches_a_block_once_and_ahead(model, tmp_path):
    job = {**model.options, **JOB, "max_steps": 2, "stream_weights": True, "recomputed_blocks": BLOCKS}
    train(tmp_path / "out", **job, **on_gpu(dry=True, trace=tmp_path / "trace"))
    records = last_step(read_traces(tmp_path / "trace")[0])
    assert waits(records) == ["cudaEventSynchronize"]
    own = [record for record in records if record["ranges"].endswith("stream_weights")]
    fetches = [index for index, record in enumerate(own) if record["kind"] == "copy"]
    # The two blocks at each end are still there when the pass turns.
    assert [own[index]["name"] for index in fetches] == ["pinned to device"] * 2 * (BLOCKS - 2)
    # Products lie between a fetch and the wait for it.
    order = [record for record in records if record in own or record["kind"] == "product"]
    after_fetches = [order[index + 2] for index, record in enumerate(order) if record["kind"] == "copy"]
    assert {record["kind"] for record in after_fetches} == {"product"}


def test_a_rank_that_runs_out_of_memory_recovers_alone(model, plain, tmp_path):
    found = train(
        tmp_path, **model.options, **JOB, stream_weights=True, **on_gpu(gpus=2, failed_allocations="150")
    )
    assert found.summary["memory_recoveries"] > 0
    agreement.assert_same_result(found, plain, read_adapter(model.adapter))


def test_a_gpu_streams_only_the_blocks_that_do_not_fit(model, plain, tmp_path):
    job = {
        **model.options,
        **JOB,
        "micro_batch_tokens": 60,
        "recomputed_blocks": BLOCKS,
        "loss_chunk_tokens": 60,
    }
    job |= {
        "activation_offloading": False,
        "offload_optimizer": False,
        "mlp_tile_tokens": 0,
        "keep_expanded_weights": False,
    }
    least, most = (
        answers("plan", **job, **on_gpu(), stream_weights=choice, json=True)[0]["device_memory_bytes"]
        for choice in (True, False)
    )
    found = train(tmp_path, **job, **on_gpu(), memory_limit=least + (most - least) * 2 // 5)
    assert 2 < found.summary["plan"]["streamed_blocks"] < BLOCKS
    agreement.assert_same_result(found, plain, read_adapter(model.adapter))


def test_ranks_keep_their_own_plans(model, plain, tmp_path):
    job = {**model.options, **JOB, "output_dir": tmp_path, "logging_steps": 1}
    first, second = (command_line("train", **job, stream_weights=choice) for choice in (False, True))
    process = execute([*MPIRUN, "-np", "1", *first, ":", "-np", "1", *second])
    assert process.returncode == 0, process.stderr
    found = read_result(tmp_path)
    assert ["streamed" in rank["plan"] for rank in found.summary["ranks"]] == [False, True]
    agreement.assert_same_result(found, plain, read_adapter(model.adapter))


def test_memory_that_cannot_be_pinned_is_named_and_no_obstacle(model, plain, tmp_path):
    found = train(tmp_path, **model.options, **JOB, stream_weights=True, **on_gpu(mishap="no-pinning"))
    assert "ulimit -l" in found.log
    agreement.assert_same_result(found, plain, read_adapter(model.adapter))


def test_it_contradicts_expanded_weights(model):
    assert "contradicts" in the_error(
        run("plan", **model.options, stream_weights=True, keep_expanded_weights=True)
    )


def shared_mappings(pid):
    """Each of ringtune's, as its inode and its share of resident bytes."""
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    found = re.findall(r" (\d+) +/memfd:ringtune.*?\nPss: +(\d+) kB", smaps, re.DOTALL)
    return [(inode, 1024 * int(size)) for inode, size in found]


def test_two_ranks_hold_one_copy_which_goes_with_them(tmp_path):
    config = decoder("llama", 512, 2048, 8, 8, vocab_size=512, dtype="float32")
    job = make_job(tmp_path, config, rows=2, tokens=16) | {"load_in_4bit": False, "stream_weights": True}
    (plan,) = answers("plan", **job | {"stream_weights": False}, json=True)
    base = plan["memory"]["base_weights"]
    before = set(Path("/dev/shm").glob("ringtune*"))
    with start(**job | {"max_steps": 10**6}, ranks=2, logging_steps=1) as running:
        running.wait_for("step 2/")
        (first,), (second,) = (shared_mappings(pid) for pid in running.ranks().values())
        assert set(Path("/dev/shm").glob("ringtune*")) == before
    print(f"of {base} bytes, the ranks hold {first[1]} and {second[1]}")
    assert first[0] == second[0]
    # The buffer that weights are expanded into, and the head, are each rank's own.
    assert 0.9 * base < first[1] + second[1] < base
