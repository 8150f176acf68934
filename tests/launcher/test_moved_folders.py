"""A run needs nothing from its inputs once it has started, and saves its work if output_dir fails it."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.program import the_error, train
from tests.support.resuming import assert_identical, weight_bytes
from tests.support.running import start, with_faults, with_mishap

JOB = {"max_steps": 4, "global_batch_size": 4, "logging_steps": 1, "learning_rate": 1e-2}


def saved_files(folder):
    return {
        path.name: path.read_bytes()
        for path in folder.iterdir()
        if path.suffix in (".json", ".safetensors") and path.name != "summary.json"
    }


@pytest.mark.parametrize("options", [{"nproc": 2}, {"use_peft": False, "adapter": None}], ids=str)
def test_inputs_and_the_token_cache_may_go(options, own_tiny, tmp_path):
    generating = {"eval_file": own_tiny.data, "predict_with_generate": True, "max_new_tokens": 2}
    job = {**own_tiny.options, **JOB, **generating, "save_steps": 3, **options}
    train(tmp_path / "whole", **job)
    pausing = with_mishap(0, 1, "paused")
    pausing["env"]["RINGTUNE_CACHE"] = str(tmp_path / "cache")
    with start(**job, output_dir=tmp_path / "out", **pausing) as running:
        with running.paused():
            for path in (own_tiny.model, own_tiny.adapter, own_tiny.data, tmp_path / "cache"):
                path.rename(path.with_name(f"moved-{path.name}"))
        assert running.finish().returncode == 0, running.log
    assert_identical(tmp_path / "out", tmp_path / "whole")
    assert saved_files(tmp_path / "out") == saved_files(tmp_path / "whole")


def rescued_by(process):
    folder = Path(re.search(r"pass --resume_from_checkpoint (/\S+)", the_error(process, status=1))[1])
    assert folder.parent.stat().st_mode & 0o077 == 0
    return folder


@pytest.mark.parametrize("options", [{}, {"nproc": 2}, {"logging_steps": 9}], ids=str)
def test_when_output_dir_goes_the_work_is_saved_elsewhere(options, tiny, tmp_path):
    job, out = {**tiny.options, **JOB, **options}, tmp_path / "out"
    train(tmp_path / "whole", **job)
    with start(**job, output_dir=out, **with_mishap(0, 3, "paused")) as running:
        with running.paused():
            shutil.rmtree(out)
            out.touch()
        rescued = rescued_by(running.finish())
    assert rescued.name == ("checkpoint-4" if "logging_steps" in options else "checkpoint-3")
    train(tmp_path / "again", **job, resume_from_checkpoint=rescued)
    assert weight_bytes(tmp_path / "again") == weight_bytes(tmp_path / "whole")


@pytest.mark.parametrize("options", [{"save_steps": 1}, {"logging_steps": 1}], ids=str)
def test_ranks_with_shards_save_their_work_elsewhere_together(options, tiny, tmp_path):
    job = {**tiny.options, **JOB, **options, "ranks": 2, "shard_optimizer": True, "dtype": "bfloat16"}
    out = tmp_path / "out"
    train(tmp_path / "whole", **job)
    with start(**job, output_dir=out, **with_mishap(0, 3, "paused")) as running:
        with running.paused():
            shutil.rmtree(out)
            out.touch()
        rescued = rescued_by(running.finish())
    train(tmp_path / "again", **job, resume_from_checkpoint=rescued)
    assert weight_bytes(tmp_path / "again") == weight_bytes(tmp_path / "whole")


def test_a_best_result_that_went_with_the_folder_is_chosen_anew(tiny, tmp_path):
    best = {"eval_file": tiny.data, "eval_steps": 1, "load_best_model_at_end": True}
    job, out = {**tiny.options, **JOB, **best}, tmp_path / "out"
    with start(**job, output_dir=out, **with_mishap(0, 3, "paused")) as running:
        with running.paused():
            shutil.rmtree(out)
        rescued = rescued_by(running.finish())
    assert train(out, **job, resume_from_checkpoint=rescued).summary["best_evaluation"]["step"] == 4


@pytest.mark.parametrize("place", ["metrics.jsonl", "model.partial", "checkpoint-"])
def test_a_full_disk_loses_no_step(place, tiny, tmp_path):
    best = {"eval_file": tiny.data, "eval_steps": 2, "load_best_model_at_end": True}
    job, out = {**tiny.options, **JOB, **best, "save_steps": 2}, tmp_path / "out"
    train(tmp_path / "whole", **job)
    with start(**job, output_dir=out, env=with_faults(STORAGE_FAULT=f"full {out}/{place}")) as running:
        rescued = rescued_by(running.finish())
    train(out, **job, resume_from_checkpoint=rescued, overwrite_output_dir=True)
    assert_identical(out, tmp_path / "whole")
