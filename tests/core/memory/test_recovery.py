"""Running out of memory costs time, and nothing else."""

import json

import pytest
import torch

from tests.support import agreement
from tests.support.program import (
    MPIRUN,
    WITH_MISHAPS,
    answers,
    command_line,
    execute,
    read_adapter,
    read_result,
    run,
    the_error,
    train,
)
from tests.support.simulated import on_gpu
from tests.support.tiny import make_tiny


def with_failures_on_rank_1(failures, folder, **job):
    words = command_line("train", WITH_MISHAPS, **job, output_dir=folder, logging_steps=1)
    listed = f"FAILED_ALLOCATIONS={' '.join(map(str, failures))}"
    return execute([*MPIRUN, "-np", "1", *words, ":", "-np", "1", "env", listed, *words])


@pytest.mark.parametrize("family", ["llama", "bart"])
def test_a_failure_at_any_allocation_of_a_step_changes_nothing(family, tmp_path):
    """Each step fails one allocation later than the last. The first steps go through the other plans."""
    blocks = (
        {"num_hidden_layers": 1}
        if family == "llama"
        else {"encoder_layers": 1, "decoder_layers": 1, "dropout": 0.1}
    )
    tiny = make_tiny(tmp_path, blocks, family=family, rows=4)
    failures = [40, 60, 50, *range(1, 250 if family == "llama" else 500)]
    job = {
        **tiny.options,
        "global_batch_size": 4,
        "max_steps": len(failures) + 1,
        "learning_rate": 2e-5,
        "lora_dropout": 0.1,
    }
    process = with_failures_on_rank_1(failures, tmp_path / "failing", **job)
    assert process.returncode == 0, process.stderr

    result = read_result(tmp_path / "failing")
    assert 50 < result.summary["memory_recoveries"] < len(failures) - 50, "the sweep did not cover a step"
    assert "rank 1" in process.stderr.partition("ran out of memory")[0].splitlines()[-1]
    assert "weights expanded as needed" in process.stderr
    assert process.stderr.count("ran out of memory") < 10
    agreement.assert_same_result(result, train(tmp_path / "whole", **job), read_adapter(tiny.adapter))


def test_memory_that_stays_away_ends_all_ranks_with_status_3(tiny, tmp_path):
    message = the_error(
        with_failures_on_rank_1([-30], tmp_path, **tiny.options, max_steps=3, keep_expanded_weights=False),
        status=3,
    )
    assert "rank 1" in message
    assert "leanest plan" in message


def test_recovery_with_offloading_on_a_gpu(tiny, tmp_path):
    job = {
        **tiny.options,
        "global_batch_size": 2,
        "max_steps": 5,
        "dtype": "float32",
        "activation_offloading": True,
    }
    result = train(tmp_path / "failing", **job, **on_gpu(failed_allocations="20 40 60 80"))
    assert result.summary["memory_recoveries"] == 4
    agreement.assert_same_result(result, train(tmp_path / "whole", **job), read_adapter(tiny.adapter))


@pytest.mark.parametrize("command", ["eval", "predict"])
def test_evaluation_and_prediction_recover_too(command, tiny):
    job = {**tiny.options, f"{command}_file": tiny.data, "max_new_tokens": 5, "predict_with_generate": True}
    failing = {"FAILS_IN_INFERENCE": "1", "FAILED_ALLOCATIONS": "150"}
    process = run(command, **job, program=WITH_MISHAPS, env=failing)
    assert "ran out of memory" in process.stderr
    for line, expected in zip(process.stdout.splitlines(), answers(command, **job), strict=True):
        found = json.loads(line)
        assert found.pop("eval_loss", 0) == pytest.approx(expected.pop("eval_loss", 0), rel=1e-5)
        assert all(found[key] == expected[key] for key in found.keys() - {"eval_runtime", "eval_perplexity"})


def test_running_out_in_evaluation_leaves_trainings_plan_alone(tiny, tmp_path):
    failing = {"FAILED_ALLOCATIONS": "10"}
    job = {**tiny.options, "eval_file": tiny.data, "eval_steps": 1, "max_steps": 2}
    result = train(tmp_path / "failing", **job, program=WITH_MISHAPS, env=failing)
    assert result.log.count("ran out of memory") == result.log.count("evaluating, ran out of memory") == 1
    assert [line["eval_rows"] for line in result.evaluations] == [13, 13]
    whole = train(tmp_path / "whole", **job, program=WITH_MISHAPS)
    assert result.column("loss") == whole.column("loss")


def test_saving_allocates_nothing_and_precedes_the_last_evaluation(tiny, tmp_path):
    job = {**tiny.options, "max_steps": 1, "global_batch_size": 1, "eval_file": tiny.data, "dtype": "float32"}
    the_error(run("train", **job, output_dir=tmp_path / "out", **on_gpu(failed_allocations=-1)), status=3)
    expected = train(tmp_path / "whole", **job).adapter
    agreement.assert_tensors_agree(read_adapter(tmp_path / "out"), expected, 1e-3)


def test_a_huge_evaluation_batch_is_cut_to_what_fits(tiny):
    job = {**tiny.options, "predict_file": tiny.data, "max_new_tokens": 4}
    assert answers("predict", **job, per_device_eval_batch_size=4096, memory_limit="12MiB") == answers(
        "predict", **job
    )


def test_a_narrow_head_outlives_the_buffer_that_it_was_widened_into(tmp_path):
    tiny = make_tiny(tmp_path, dtype=torch.bfloat16)
    job = {**tiny.options, "global_batch_size": 1, "max_steps": 12}
    failing = {"FAILED_ALLOCATIONS": 10 * "30 "}
    result = train(tmp_path / "failing", **job, program=WITH_MISHAPS, env=failing)
    assert "weights expanded as needed" in result.log.partition("ran out of memory")[2]
    agreement.assert_same_result(result, train(tmp_path / "whole", **job), read_adapter(tiny.adapter))
