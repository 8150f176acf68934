"""ringtune.train and the others, which call the program."""

import html
import json
import os
import sys
import tempfile

import datasets
import numpy as np
import pandas as pd
import pytest

import ringtune
from tests.support import program
from tests.support.paths import ROOT
from tests.support.tiny import CLASSES, make_rows


@pytest.fixture(autouse=True)
def built_program(monkeypatch):
    monkeypatch.setenv("RINGTUNE_PROGRAM", str(program.RINGTUNE))
    for name, value in program.MPI_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def job(tiny, tmp_path):
    return {
        **tiny.options,
        "output_dir": tmp_path / "out",
        "device": "cpu",
        "max_steps": 3,
        "logging_steps": 1,
    }


def test_from_rows_to_a_merged_model(job, tiny, tmp_path, monkeypatch, capsys):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    rows, heard, out = tiny.records(), [], job["output_dir"]
    assert ringtune.plan(**job | {"train_file": rows})["steps"] == 3
    summary = ringtune.train(
        **job | {"train_file": pd.DataFrame(rows)}, eval_file=rows, on_metrics=heard.append
    )
    by_hand = program.train(**job | {"output_dir": tmp_path / "by_hand"}, eval_file=tiny.data)
    assert [line["loss"] for line in heard if "loss" in line] == by_hand.column("loss")
    assert heard[-1] == summary["last_evaluation"]
    assert "step 3/3" in capsys.readouterr().err

    assert ringtune.evaluate(adapter=out, eval_file=rows)["eval_loss"] == pytest.approx(
        heard[-1]["eval_loss"]
    )
    found = ringtune.predict(adapter=out, predict_file=rows[:2], max_new_tokens=4)
    assert found == program.answers("predict", adapter=out, predict_file=tiny.data, max_new_tokens=4)[:2]
    assert ringtune.predict(adapter=out, prompt=rows[0]["prompt"], max_new_tokens=4) == found[:1]
    assert ringtune.merge(adapter=out, output_dir=tmp_path / "merged")["base_weights"] == "original"
    assert list((tmp_path / "scratch").iterdir()) == []


def test_a_data_sets_classes_keep_their_names(job):
    rows = datasets.Dataset.from_list(make_rows("classification", 8)).class_encode_column("label")
    summary = ringtune.train(**job | {"train_file": rows.with_format("numpy"), "adapter": None})
    assert sorted(summary["train_class_rows"]) == CLASSES


def test_a_frames_values_arrive_as_they_are(tiny):
    frame = pd.DataFrame(
        {
            "prompt": ["ring", "é"],
            "id": [2**62 + 1, 1],
            "count": pd.array([1, None], dtype="Int64"),
            "share": [0.1 + 0.2, np.nan],
            "day": pd.to_datetime(["2024-02-29", None]),
            "list": [np.array([1, 2]), []],
        }
    )
    found = ringtune.predict(
        **tiny.options, predict_file=frame, keep_columns=list(frame.columns[1:]), max_new_tokens=1
    )
    assert [[row[name] for name in frame.columns[1:]] for row in found] == [
        [2**62 + 1, 1, 0.1 + 0.2, "2024-02-29T00:00:00", [1, 2]],
        [1, None, None, None, []],
    ]


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        ({"lora_rr": 4}, "lora_r", 2),
        ({"train_file": [{"text": "a"}, {"other": "b"}]}, "train_file.jsonl:2", 2),
        ({"train_file": [{"text": "a"}, "b"]}, "row 2 is a str", None),
        ({"train_file": [{"text": b"a"}]}, "row 1: bytes", None),
        ({"train_file": {"train": []}}, "one split", None),
        ({"memory_limit": "1KiB"}, "the job needs", 3),
    ],
)
def test_a_failure_is_raised_with_its_message(options, words, status, job):
    with pytest.raises(ringtune.TrainingError, match=words) as raised:
        ringtune.train(**job | options)
    assert raised.value.status == status


def test_a_plan_that_does_not_fit_is_an_answer(job):
    assert ringtune.plan(**job, memory_limit="1KiB")["fits"] is False


def test_an_interrupt_saves_and_a_callbacks_failure_does_not_stop_the_run(job):
    def on_metrics(line):
        if line["step"] == 1:
            raise ValueError("the tracker is down")
        if line["step"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), pytest.warns(UserWarning, match="the tracker is down"):
        ringtune.train(**job | {"max_steps": 10**4}, on_metrics=on_metrics, save_steps=10**5)
    summary = json.loads((job["output_dir"] / "summary.json").read_text())
    assert summary["status"] == "stopped"
    last = summary["steps"] + 1
    assert ringtune.train(**job | {"max_steps": last}, resume_from_checkpoint="auto")["steps"] == last


def test_a_notebook_shows_one_bar_and_the_report(job, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PYTHONPATH", str(ROOT / "launcher/python"))
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    code = f"import ringtune\nsummary = ringtune.train(**{json.dumps(job, default=str)})"
    notebook = nbclient.execute(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]))
    bar, report = (shown["data"]["text/html"] for shown in notebook.cells[0].outputs if "data" in shown)
    assert bar.startswith('<progress value="3" max="3">')
    assert html.escape((job["output_dir"] / "report.html").read_text()) in report
