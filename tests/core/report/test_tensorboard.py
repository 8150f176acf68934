"""Event files, through TensorBoard's own reader."""

import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers.integrations.integration_utils import rewrite_logs

from tests.support.program import run, the_error, train


def scalars_in(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def assert_holds(folder, result):
    expected = {}
    for line in sorted(result.metrics + result.evaluations, key=lambda line: line["step"]):
        for tag, value in rewrite_logs(line).items():
            expected.setdefault(tag, []).append((line["step"], pytest.approx(value)))
    del expected["train/step"]
    assert {"train/loss", "train/learning_rate", "train/grad_norm", "eval/loss"} <= set(expected)
    assert scalars_in(folder) == expected


def test_every_line_is_there_under_trainers_tags(tiny, tmp_path):
    job = {"eval_file": tiny.data, "eval_steps": 100, "eval_on_start": True, "max_steps": 130, "ranks": 2}
    result = train(tmp_path, **tiny.options, **job, global_batch_size=2, report_to="tensorboard")
    assert len(list((tmp_path / "runs").iterdir())) == 1
    assert_holds(tmp_path / "runs", result)


def test_steps_that_are_taken_again_are_shown_once(tiny, tmp_path):
    out, events = tmp_path / "out", tmp_path / "events"
    job = {**tiny.options, "eval_file": tiny.data, "save_steps": 3, "report_to": "all", "logging_dir": events}
    train(out, **job, max_steps=8)
    for step in (6, 8):
        shutil.rmtree(out / f"checkpoint-{step}")
    assert_holds(events, train(out, **job, max_steps=9, resume_from_checkpoint=out / "checkpoint-3"))
    assert_holds(events, train(out, **job, max_steps=2, overwrite_output_dir=True))


def test_nothing_is_written_unasked(tiny, tmp_path):
    assert "no tracker but TensorBoard" in train(tmp_path, **tiny.options, max_steps=1, report_to="wandb").log
    assert not (tmp_path / "runs").exists()


def test_a_bad_folder_is_refused_before_loading(tiny, tmp_path):
    process = run(
        "train", **tiny.options, output_dir=tmp_path, report_to="tensorboard", logging_dir=tiny.data
    )
    assert the_error(process).startswith(f"logging_dir: {tiny.data} is not a folder")
    assert "Plan:" not in process.stderr
