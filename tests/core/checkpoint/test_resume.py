"""A run that is stopped and resumed is the run that was not."""

import json
import shutil
from pathlib import Path

import pytest
from peft import AutoPeftModelForCausalLM
from safetensors.numpy import load_file

from tests.support import agreement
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
from tests.support.resuming import assert_identical, checkpoints, stop_at, weight_bytes
from tests.support.running import with_mishap
from tests.support.simulated import on_gpu
from tests.support.tiny import make_rows, make_tiny, write_rows

# 13 rows, so an epoch has 4 steps and its last is short.
JOB = {"global_batch_size": 4, "max_steps": 10, "lora_dropout": 0.1, "learning_rate": 1e-2, "warmup_steps": 2}
AUTO = {"resume_from_checkpoint": "auto"}


@pytest.mark.parametrize("ranks", [None, 2])
def test_stopping_within_an_epoch_and_at_its_edge_changes_no_byte(tiny, tmp_path, ranks):
    job = {**tiny.options, **JOB, "ranks": ranks, "logging_steps": 3, "eval_file": tiny.data}
    train(tmp_path / "whole", **job)
    stop_at(2, tmp_path / "out", **job)
    assert "checkpoint-4" in stop_at(2, tmp_path / "out", **job, **AUTO).stderr
    assert read_result(tmp_path / "out").summary["status"] == "stopped"
    assert "Resuming after step 4" in train(tmp_path / "out", **job, **AUTO).log
    assert_identical(tmp_path / "out", tmp_path / "whole")
    assert checkpoints(tmp_path / "out") == [2, 4, 10]


@pytest.mark.parametrize(
    ("family", "task", "options"),
    [
        ("llama", None, {"optim": "adamw_8bit"}),
        ("llama", None, {"fp16": True, "logging_steps": 2}),
        (
            "llama",
            None,
            {"use_peft": False, "adapter": None, "optim": "paged_adamw_8bit", "max_shard_size": "60KB"},
        ),
        ("phi", None, {"use_peft": False, "adapter": None, "bf16": True}),
        ("bart", "seq2seq", {"use_peft": False, "adapter": None}),
        ("bart", "classification", {"adapter": None, "optim": "paged_adamw_32bit"}),
    ],
)
def test_every_kind_of_state_comes_back(tmp_path, family, task, options):
    tiny = make_tiny(tmp_path, {"dropout": 0.1} if family == "bart" else {}, family=family, task=task)
    job = {**tiny.options, **JOB, "learning_rate": 1e-3, **options}
    train(tmp_path / "whole", **job, save_steps=5)
    train(tmp_path / "out", **job, resume_from_checkpoint=tmp_path / "whole/checkpoint-5")
    assert_identical(tmp_path / "out", tmp_path / "whole")
    assert weight_bytes(tmp_path / "out/checkpoint-10") == weight_bytes(tmp_path / "whole/checkpoint-10")


def test_a_gpus_offloaded_state_comes_back(tiny, tmp_path):
    job = {
        **tiny.options,
        **JOB,
        "max_steps": 2,
        "warmup_steps": 0,
        "global_batch_size": 1,
        **on_gpu(),
    }
    job |= {"optim": "paged_adamw_8bit", "env": {"RINGTUNE_TEST_SMALL_CHUNKS": "1"}}
    train(tmp_path / "whole", **job, save_steps=1)
    train(tmp_path / "out", **job, resume_from_checkpoint=tmp_path / "whole/checkpoint-1")
    agreement.assert_same_result(
        read_result(tmp_path / "out"), read_result(tmp_path / "whole"), read_adapter(tiny.adapter)
    )


def test_two_then_three_then_one_rank_keep_the_batch_and_the_result(tiny, tmp_path):
    job = {**tiny.options, **JOB, "global_batch_size": None, "per_device_train_batch_size": 2}
    whole = train(tmp_path / "whole", **job, ranks=2)
    stop_at(3, tmp_path / "out", **job, ranks=2, rank=1)
    assert "stays at 4 rows" in stop_at(4, tmp_path / "out", **job, **AUTO, ranks=3).stderr
    agreement.assert_same_result(train(tmp_path / "out", **job, **AUTO), whole, read_adapter(tiny.adapter))


def test_only_rank_0_needs_the_output_folder(tiny, tmp_path):
    job = {**tiny.options, **JOB, "save_steps": 5}
    train(tmp_path / "whole", **job, ranks=2)
    shutil.copytree(tmp_path / "whole/checkpoint-5", tmp_path / "first/out/checkpoint-5")
    (tmp_path / "second").mkdir()
    words = command_line("train", **job, **AUTO, output_dir="out", logging_steps=1)
    first, second = (["-np", "1", "--wdir", tmp_path / name, *words] for name in ("first", "second"))
    assert "Resuming after step 5" in execute([*MPIRUN, *first, ":", *second]).stderr
    assert_identical(tmp_path / "first/out", tmp_path / "whole")
    assert not list((tmp_path / "second").iterdir())


def test_a_checkpoint_is_an_adapter_with_moments_by_tensor_name(tiny, tmp_path):
    result = train(tmp_path, **tiny.options, **JOB, save_strategy="epoch", eval_file=tiny.data)
    assert checkpoints(tmp_path) == [4, 8, 10]
    folder = tmp_path / "checkpoint-4"
    AutoPeftModelForCausalLM.from_pretrained(folder)
    assert answers("eval", adapter=folder, eval_file=tiny.data)[0]["eval_loss"] == pytest.approx(
        result.evaluations[0]["eval_loss"]
    )
    assert {name: tensor.shape for name, tensor in load_file(folder / "optimizer.safetensors").items()} == {
        f"{name.removeprefix('base_model.model.')}.{moment}": tensor.shape
        for name, tensor in read_adapter(tmp_path).items()
        for moment in ("exp_avg", "exp_avg_sq")
    }


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"save_steps": 0.3}, [3, 6, 9, 10]),
        ({"save_steps": 2, "save_total_limit": 2}, [8, 10]),
        ({"save_strategy": "no"}, []),
        ({"save_strategy": "no", "save_minutes": 1e-9, "ranks": 2}, list(range(1, 11))),
    ],
)
def test_when_checkpoints_are_written_and_kept(tiny, tmp_path, options, kept):
    train(tmp_path, **tiny.options, **JOB, **options)
    assert checkpoints(tmp_path) == kept


def test_the_best_weights_and_the_patience_are_resumed_too(tiny, tmp_path):
    held_out = write_rows(tmp_path / "held_out.jsonl", make_rows("causal_lm", 5, seed=2))
    job = {
        **tiny.options,
        **JOB,
        "max_steps": 60,
        "learning_rate": 0.1,
        "eval_file": held_out,
        "eval_steps": 1,
    }
    job |= {"load_best_model_at_end": True, "early_stopping_patience": 3, "save_steps": 1}
    whole = train(tmp_path / "whole", **job).summary
    best = whole["best_evaluation"]["step"]
    assert whole["steps"] == best + 3
    train(tmp_path / "out", **job, resume_from_checkpoint=tmp_path / f"whole/checkpoint-{best + 1}")
    assert_identical(tmp_path / "out", tmp_path / "whole")
    assert "nothing to do" in train(tmp_path / "out", **job, **AUTO).log
    assert train(tmp_path / "out", **job | {"early_stopping_patience": 4}, **AUTO).summary["steps"] > best + 3

    train(tmp_path / "best", **job, save_strategy="best", save_total_limit=1)
    assert checkpoints(tmp_path / "best") == [best, best + 3]


def test_a_signal_cuts_an_evaluation_short_and_the_resume_makes_it_up(tiny, tmp_path):
    job = {**tiny.options, **JOB, "eval_file": tiny.data, "eval_steps": 3, "ranks": 2}
    train(tmp_path / "whole", **job)
    assert "after step 3 of 10" in stop_at(4, tmp_path / "out", **job, rank=1).stderr
    assert read_result(tmp_path / "out").evaluations == []
    train(tmp_path / "out", **job, **AUTO)
    assert_identical(tmp_path / "out", tmp_path / "whole")


@pytest.mark.parametrize("save_strategy", ["steps", "no"])
def test_auto_starts_afresh_and_then_has_nothing_to_do(tiny, tmp_path, save_strategy):
    job = {**tiny.options, **JOB, **AUTO, "save_strategy": save_strategy}
    assert "starts at step 1" in train(tmp_path, **job).log
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    again = run("train", **job, output_dir=tmp_path, ranks=2, json=True, overwrite_output_dir=True)
    assert (again.returncode, json.loads(again.stdout)["steps"]) == (0, 10)
    assert "nothing to do" in again.stderr
    assert "training data" in the_error(run("train", **job, output_dir=tmp_path, max_length=8))
    other_modules = {"adapter": None, "lora_r": 5, "lora_alpha": 7, "lora_target_modules": "q_proj"}
    the_error(run("train", **job | other_modules, output_dir=tmp_path))
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_finished_run_can_be_made_longer_but_not_shorter(tiny, tmp_path):
    job = {**tiny.options, **JOB, **AUTO, "lr_scheduler_type": "constant"}
    train(tmp_path / "whole", **job)
    train(tmp_path / "out", **job | {"max_steps": 6})
    assert "only 5" in the_error(run("train", **job | {"max_steps": 5}, output_dir=tmp_path / "out"))
    assert "max_steps was 6, and is 10" in train(tmp_path / "out", **job).log
    assert_identical(tmp_path / "out", tmp_path / "whole")


def test_going_back_counts_before_the_next_checkpoint_and_through_a_link(tiny, tmp_path):
    job, out = {**tiny.options, **JOB, "save_steps": 4}, tmp_path / "out"
    train(out, **job)
    (out / "checkpoint-4").rename(tmp_path / "kept")
    (out / "checkpoint-4").symlink_to(tmp_path / "kept")
    back = {"resume_from_checkpoint": out / "checkpoint-4", "output_dir": out}
    the_error(run("train", **job, **back, **with_mishap(0, 1, "error")), status=1)
    assert "Resuming after step 4" in train(out, **job, **AUTO).log


def test_after_going_back_auto_follows_the_new_run_and_the_old_checkpoints_stay(tiny, tmp_path):
    job = {**tiny.options, **JOB, "save_steps": 4}
    train(tmp_path, **job)
    stop_at(1, tmp_path, **job | {"learning_rate": 1e-4}, resume_from_checkpoint=tmp_path / "checkpoint-4")
    assert checkpoints(tmp_path) == [4, 5, 8, 10]
    again = train(tmp_path, **job | {"learning_rate": 1e-4}, **AUTO)
    assert "Resuming after step 5" in again.log
    assert again.column("step") == list(range(1, 11))


@pytest.mark.parametrize(
    ("name", "options"),
    [("adapter", {"lora_r": 2, "lora_dropout": 0.1}), ("full", {"use_peft": False, "optim": "adamw_8bit"})],
)
def test_a_stored_checkpoint_of_format_1_resumes(tmp_path, name, options):
    stored = Path(__file__).parent / "format_1"
    job = {
        "model_name_or_path": stored / "model",
        "train_file": stored / "rows.jsonl",
        "learning_rate": 1e-2,
        "max_steps": 6,
    }
    found = train(tmp_path, **job, **options, resume_from_checkpoint=stored / name / "checkpoint-3")
    lines = [json.loads(line) for line in (stored / name / "metrics.jsonl").read_text().splitlines()]
    # 8-bit moments round differently on another processor.
    tolerance = 1e-5 if name == "adapter" else 2e-3
    for column in ("step", "loss", "grad_norm", "learning_rate", "tokens"):
        assert found.column(column) == pytest.approx([line[column] for line in lines], rel=tolerance)
