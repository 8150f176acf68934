"""Several labels for each row: against transformers, and in each form that files have them."""

import csv
import json

import numpy as np
import pytest
from transformers import pipeline

from tests.support import agreement, reference
from tests.support.against_transformers import assert_merge_agrees, assert_qlora_agrees
from tests.support.program import answers, read_adapter, run, the_error, train
from tests.support.simulated import on_gpu
from tests.support.tiny import CLASSES, edit_json, make_tiny, write_rows

JOB = {"global_batch_size": 6, "max_steps": 3, "adam_epsilon": 1e-6, "dtype": "float32"}


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    return make_tiny(tmp_path_factory.mktemp("tagger"), family="roberta", task="multi_label")


@pytest.mark.parametrize("family", ["llama", "bart", "bert"])
def test_agrees_with_the_python_stack(family, tmp_path):
    tiny = make_tiny(tmp_path, family=family, task="multi_label")
    assert_qlora_agrees(tiny, tmp_path)
    assert_merge_agrees(
        tiny,
        tmp_path / "merged",
        reference.load(tiny.model, tiny.adapter, load_in_4bit=False, task=tiny.task),
    )


def test_is_the_same_on_any_ranks_and_on_the_simulated_gpu(tagger, tmp_path):
    job = {**tagger.options, **JOB, "class_weights": "balanced"}
    expected = train(tmp_path / "one", **job)
    for name, setting in {"two": {"ranks": 2}, "three": {"ranks": 3}, "gpu": on_gpu()}.items():
        agreement.assert_same_result(
            train(tmp_path / name, **job, **setting), expected, read_adapter(tagger.adapter)
        )


def test_the_result_keeps_its_task_and_threshold(tagger, tmp_path):
    out, merged = tmp_path / "out", tmp_path / "merged"
    train(out, **tagger.options, **JOB, threshold=0.6, load_in_4bit=False)
    lines = answers("predict", adapter=out, predict_file=tagger.data, keep_columns="labels")
    scores = np.array([[line["scores"][name] for name in CLASSES] for line in lines])
    given = np.array([[name in line["input_labels"] for name in CLASSES] for line in lines])
    chosen = scores >= 0.6
    assert 0 < chosen.sum() < (scores >= 0.5).sum()
    assert [line["labels"] for line in lines] == [list(np.array(CLASSES)[row]) for row in chosen]

    (metrics,) = answers("eval", adapter=out, eval_file=tagger.data)
    right, either = (chosen & given).sum(0), chosen.sum(0) + given.sum(0)
    assert metrics["eval_micro_f1"] == pytest.approx(2 * right.sum() / either.sum())
    assert metrics["eval_macro_f1"] == pytest.approx(np.mean(2 * right / either))
    assert list(metrics["eval_class_recall"].values()) == pytest.approx(right / given.sum(0))
    assert metrics["eval_loss"] == pytest.approx(
        -np.log(np.where(given, scores, 1 - scores)).mean(), rel=1e-5
    )
    (lower,) = answers("eval", adapter=out, eval_file=tagger.data, threshold=1e-9)
    assert set(lower["eval_class_recall"].values()) == {1}

    answers("merge", adapter=out, output_dir=merged, dtype="float32")
    again = answers("predict", model_name_or_path=merged, predict_file=tagger.data)
    assert [line["labels"] for line in again] == [line["labels"] for line in lines]
    edit_json(merged / "tokenizer_config.json", pad_token="<s>")
    (theirs,) = pipeline("text-classification", str(merged), top_k=None)([tagger.records()[0]["text"]])
    assert {one["label"]: one["score"] for one in theirs} == pytest.approx(lines[0]["scores"], abs=1e-5)


def flags(labels, yes, no):
    return [yes if name in labels else no for name in CLASSES]


FORMS = {
    "commas": (lambda labels: {"labels": ", ".join(labels)}, {}),
    "bars and capitals": (lambda labels: {"Tags": "|".join(labels).title()}, {"labels": CLASSES}),
    "Python's list": (lambda labels: {"labels": repr(labels)}, {}),
    "NumPy's list": (lambda labels: {"labels": str(np.array(labels))}, {}),
    "Spark's list": (lambda labels: {"labels": f"[{', '.join(labels)}]"}, {}),
    "flags": (lambda labels: {"labels": str(np.array(flags(labels, 1.0, 0.0)))}, {"labels": CLASSES}),
    "columns": (
        lambda labels: dict(zip(CLASSES, flags(labels, "1.00E+00", "0"), strict=True)),
        {"label_columns": CLASSES},
    ),
    "ticks": (
        lambda labels: dict(zip(CLASSES, flags(labels, "X", ""), strict=True)),
        {"label_columns": CLASSES},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_table_gives_the_same_labels(form, tagger, tmp_path):
    cells, options = FORMS[form]
    rows = [{"text": row["text"], **cells(row["labels"])} for row in tagger.records()]
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    found = answers(
        "preview",
        model_name_or_path=tagger.model,
        train_file=tmp_path / "rows.csv",
        task="multi_label",
        json=True,
        **options,
    )
    assert [line["label"] for line in found] == [sorted(row["labels"]) for row in tagger.records()]


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        ({"labels": None}, {}, "is null"),
        ({"labels": [["card"]]}, {}, "is an object"),
        ({"labels": [1, 1]}, {}, "could also name both"),
        ({"labels": [1, 0, 0]}, {"labels": CLASSES}, "each of 3 labels, and there are 4"),
        ({"labels": ["card", "fraud"]}, {"labels": CLASSES}, '"fraud" (1 row) is not one'),
        ({"card": 0.4, "other": 1}, {"label_columns": ["card", "other"]}, "Write 1 or 0"),
        ({"labels": ["card"]}, {"task": "classification"}, "Set task to multi_label"),
    ],
)
def test_a_bad_cell_is_refused_by_its_line(cells, options, cause, tagger, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"text": "a ring", **cells}])
    message = the_error(
        run("preview", model_name_or_path=tagger.model, train_file=data, **{"task": "multi_label", **options})
    )
    assert f"{data}:1" in message
    assert cause in message


def test_rows_with_rare_sets_are_held_out_too(tagger, tmp_path):
    result = train(
        tmp_path,
        **tagger.options,
        **JOB,
        eval_split=0.5,
        metric_for_best_model="f1",
        load_best_model_at_end=True,
    )
    assert result.evaluations[-1]["eval_rows"] == 7
    assert json.loads((tmp_path / "ringtune.json").read_text())["threshold"] == 0.5
