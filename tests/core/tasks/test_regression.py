"""Regression as a user meets it. tests/models compares its training with the Python stack's."""

import csv
import json
import re

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import agreement, reference
from tests.support.new_head import head_of, rows_for_new_head
from tests.support.program import answers, read_adapter, run, the_error, train
from tests.support.resuming import assert_identical
from tests.support.simulated import on_gpu
from tests.support.tiny import make_tiny, write_rows

METRICS = ("eval_mse", "eval_baseline_mse", "eval_pearson", "eval_spearman")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Two texts come twice, so that predictions tie as well as targets."""
    tiny = make_tiny(tmp_path_factory.mktemp("model"), task="regression", dtype=torch.bfloat16)
    rows = tiny.records()
    write_rows(tiny.data, rows + [row | {"score": row["score"] + 1} for row in rows[:2]])
    return tiny


@pytest.fixture(scope="module")
def job(model):
    steps = {"global_batch_size": 7, "max_steps": 4, "eval_steps": 1, "save_steps": 2}
    tuning = {"lora_dropout": 0.1, "learning_rate": 2e-3, "adam_epsilon": 1e-6}
    return {**model.options, **steps, **tuning, "eval_file": model.data}


@pytest.fixture(scope="module")
def trained(job, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    return out, train(out, **job, report_to="tensorboard")


def scores_of(lines):
    return np.array([line["score"] for line in lines])


def ranks_of(values):
    """Equal values share the mean of their ranks."""
    return [np.sum(values < value) + np.sum(values == value) / 2 for value in values]


def metrics_of(evaluation):
    return {name: evaluation[name] for name in METRICS}


def test_the_metrics_are_those_of_the_predictions(model, trained):
    out, result = trained
    # Row by row, so that equal texts get equal bits.
    alone = {"adapter": out, "micro_batch_tokens": 1}
    lines = answers("predict", **alone, predict_file=model.data)
    assert {tuple(line) for line in lines} == {("score",)}
    found, wanted = scores_of(lines), scores_of(model.records())
    assert len(set(wanted)) < len(set(found)) < len(lines)
    loaded = reference.load(model.model, out, task="regression").eval()
    assert agreement.relative_error(found, reference.logits(loaded, model.rows())[:, 0]) < 1e-4

    (evaluation,) = answers("eval", **alone, eval_file=model.data, ranks=2)
    expected = {
        "eval_mse": np.mean((found - wanted) ** 2),
        "eval_baseline_mse": np.var(wanted),
        "eval_pearson": np.corrcoef(found, wanted)[0, 1],
        "eval_spearman": np.corrcoef(ranks_of(found), ranks_of(wanted))[0, 1],
    }
    assert metrics_of(evaluation) == pytest.approx(expected, rel=1e-5)
    assert evaluation["eval_loss"] == evaluation["eval_mse"]
    assert result.evaluations[-1]["eval_mse"] == pytest.approx(expected["eval_mse"], rel=1e-5)


def test_constant_predictions_have_no_correlation(job, tmp_path):
    """They are stored as null, which a resume reads back."""
    alike = write_rows(tmp_path / "alike.jsonl", [{"text": "ring", "score": score} for score in range(3)])
    still = job | {"eval_file": alike, "micro_batch_tokens": 1, "max_steps": 3}
    train(tmp_path / "out", **still)
    result = train(tmp_path / "out", **still | {"max_steps": 4}, resume_from_checkpoint="auto")
    last = result.evaluations[-1]
    assert (last["eval_pearson"], last["eval_spearman"]) == (None, None)
    assert last["eval_mse"] > last["eval_baseline_mse"] == pytest.approx(2 / 3)
    assert "eval_pearson nan" in result.log
    assert "Pearson correlation <small>no value" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("place", ["two ranks", "two simulated GPUs"])
def test_the_same_result_elsewhere(place, model, job, trained, tmp_path):
    where = {"ranks": 2} if place == "two ranks" else {**on_gpu(gpus=2), "dtype": "float32"}
    found, expected = train(tmp_path, **job, **where), trained[1]
    assert len(found.summary["ranks"]) == 2
    agreement.assert_same_result(found, expected, read_adapter(model.adapter))
    for name in ("eval_mse", "eval_pearson"):
        assert found.evaluations[-1][name] == pytest.approx(expected.evaluations[-1][name], rel=1e-4)


@pytest.mark.parametrize(("card", "tolerance"), [("a100", agreement.BFLOAT16), ("t4", agreement.FLOAT16)])
def test_first_gradients_in_16_bits_on_a_simulated_gpu(card, tolerance, model, tmp_path):
    """In float16, errors this large overflow until the loss scale has fallen. Each step has all rows."""
    job = {**model.options, "global_batch_size": 15, "lr_scheduler_type": "constant"}
    skipped = 0
    if card == "t4":
        skipped = train(tmp_path / "trial", **job, **on_gpu(card), max_steps=8).summary["skipped_steps"]
    job |= agreement.SHOW_GRADIENTS
    expected = train(tmp_path / "cpu", **job)
    found = train(tmp_path / card, **job | {"max_steps": skipped + 1}, **on_gpu(card))
    found.metrics = found.metrics[-1:]
    agreement.assert_same_result(found, expected, read_adapter(model.adapter), tolerance)


def test_a_kept_column_called_score_stays_apart(model, trained, tmp_path):
    asking = {"adapter": trained[0], "predict_file": model.data, "keep_columns": "score"}
    lines = answers("predict", **asking)
    assert [line["input_score"] for line in lines] == list(scores_of(model.records()))
    assert answers("predict", **asking, output_file=tmp_path / "scores.csv") == []
    with (tmp_path / "scores.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [{key: float(cell) for key, cell in row.items()} for row in csv.DictReader(file)] == lines


def test_a_merged_model_is_a_regression_model_here_and_in_transformers(model, trained, tmp_path):
    answers("merge", adapter=trained[0], output_dir=tmp_path, dtype="float32")
    expected = scores_of(answers("predict", adapter=trained[0], load_in_4bit=False, predict_file=model.data))
    found = scores_of(answers("predict", model_name_or_path=tmp_path, predict_file=model.data))
    assert agreement.relative_error(found, expected) < 1e-4
    assert "eval_pearson" in answers("eval", model_name_or_path=tmp_path, eval_file=model.data)[0]
    loaded = reference.load(tmp_path, None, load_in_4bit=False, task="regression")
    assert loaded.config.problem_type == "regression"
    assert agreement.relative_error(reference.logits(loaded, model.rows())[:, 0], expected) < 1e-4


def test_a_classifiers_head_is_replaced_and_never_taken_for_a_number(model, tmp_path):
    base = {"model_name_or_path": make_tiny(tmp_path, family="bart", task="classification").model}
    process = run("eval", **base, task="regression", eval_file=model.data)
    assert "has no head that gives one number" in the_error(process)
    result = train(tmp_path / "out", **base, task="regression", train_file=model.data, max_steps=1)
    assert "a new one for one number replaces the model's own" in result.log
    answers("merge", adapter=tmp_path / "out", output_dir=tmp_path / "merged")
    loaded = reference.load(tmp_path / "merged", None, load_in_4bit=False, task="regression")
    assert (loaded.config.num_labels, loaded.config.problem_type) == (1, "regression")


@pytest.fixture(scope="module")
def new_head(model, tmp_path_factory):
    return rows_for_new_head(model, tmp_path_factory.mktemp("new_head"))


@pytest.mark.parametrize(
    ("sign", "place"), [(1, "one rank"), (-1, "one rank"), (-1, "three ranks"), (-1, "sharded in 16 bits")]
)
def test_a_new_head_starts_with_the_sign_that_fits_the_rows(sign, place, new_head, tmp_path):
    job, drawn, files = new_head
    where = {
        "one rank": {},
        "three ranks": {"ranks": 3},
        "sharded in 16 bits": {**on_gpu(gpus=2), "dtype": "bfloat16", "shard_optimizer": True},
    }[place]
    result = train(tmp_path, **job | {"train_file": files[sign]}, **where)
    assert result.log.count("negated, since its correlation with 15 training rows was -1.00") == (sign < 0)
    assert agreement.relative_error(head_of(result), sign * drawn) < 1e-6
    squares = np.mean([json.loads(line)["score"] ** 2 for line in files[sign].read_text().splitlines()])
    assert max(result.column("loss")) < squares / 100


def test_a_weak_correlation_leaves_a_new_head_as_it_was_drawn(new_head, tmp_path):
    job, drawn, files = new_head
    rows = [json.loads(line) for line in files[-1].read_text().splitlines()]
    fitting = np.array([row["score"] for row in rows])
    noise = np.random.default_rng(0).normal(size=len(rows))
    noise -= np.polyval(np.polyfit(fitting, noise, 1), fitting)
    scores = fitting / fitting.std() + 3 * noise / noise.std()
    assert np.corrcoef(-fitting, scores)[0, 1] == pytest.approx(-(10**-0.5))
    noisy = [row | {"score": score} for row, score in zip(rows, scores, strict=True)]
    result = train(tmp_path / "out", **job | {"train_file": write_rows(tmp_path / "noisy.jsonl", noisy)})
    assert agreement.relative_error(head_of(result), drawn) < 1e-6


def test_a_kept_head_is_never_negated(new_head, tmp_path):
    job, drawn, files = new_head
    kept = {"adapter": files[1].with_name("drawn"), "keep_head": True, "train_file": files[-1]}
    assert agreement.relative_error(head_of(train(tmp_path, **job | kept)), drawn) < 1e-6


def test_a_negated_head_resumes_as_it_was_saved(new_head, tmp_path):
    job, _, files = new_head
    job = job | {"train_file": files[-1], "learning_rate": 1e-3, "save_steps": 1}
    assert "head is negated" in train(tmp_path / "whole", **job).log
    resumed = train(tmp_path / "resumed", **job, resume_from_checkpoint=tmp_path / "whole/checkpoint-1")
    assert "head is negated" not in resumed.log
    assert_identical(tmp_path / "resumed", tmp_path / "whole")


def test_a_resumed_run_is_the_unbroken_one_unless_a_number_was_edited(model, job, trained, tmp_path):
    resuming = job | {"resume_from_checkpoint": trained[0] / "checkpoint-2"}
    first, *rest = model.records()
    edited = write_rows(tmp_path / "data.jsonl", [first | {"score": first["score"] + 0.001}, *rest])
    process = run("train", **resuming | {"train_file": edited}, output_dir=tmp_path / "out")
    assert "training data" in the_error(process)
    train(tmp_path / "out", **resuming)
    assert_identical(tmp_path / "out", trained[0])


@pytest.mark.parametrize(
    ("asked", "metric", "best"),
    [("mse", "eval_mse", min), ("eval_pearson", "eval_pearson", max), ("spearmanr", "eval_spearman", max)],
)
def test_the_best_model_by_each_metric(asked, metric, best, job, tmp_path):
    result = train(tmp_path, **job, metric_for_best_model=asked, load_best_model_at_end=True)
    assert len({line[metric] for line in result.evaluations}) > 1
    assert result.summary["best_evaluation"] == best(result.evaluations, key=lambda line: line[metric])


def test_the_report_and_tensorboard_show_the_metrics(trained):
    out, result = trained
    last = result.evaluations[-1]
    page = (out / "report.html").read_text()
    assert re.findall(r'<figure id="(eval_\w+)"', page) == ["eval_loss", "eval_pearson", "eval_spearman"]
    assert f"Mean squared error</dt><dd>{last['eval_mse']:.4g}<" in page
    assert f"Always answering the mean</dt><dd>{last['eval_baseline_mse']:.4g}<" in page
    events = EventAccumulator(str(out / "runs")).Reload()
    shown = {name: events.Scalars(name.replace("_", "/", 1))[-1].value for name in METRICS}
    assert shown == pytest.approx(metrics_of(last))


def preview(model, path, **options):
    return run(
        "preview", model_name_or_path=model.model, task="regression", train_file=path, json=True, **options
    )


def numbers_in(model, path, **options):
    process = preview(model, path, **options)
    assert process.returncode == 0, process.stderr
    return [json.loads(line)["label"] for line in process.stdout.splitlines()]


@pytest.mark.parametrize(
    "table",
    [
        "text,score|a,0.1|b,-0.25|c,3.3",
        "Text,Rating|a, .1 |b,\u22122.5e-1|c,+3.30",
        "text;value|a;0,1|b;-0,250|c;3,3",
        "text,score|a,0.1|b,-0.25|c,3.3|Total,3.15",
        "text;score|a;0,1|b;-0,25|c;3,3|Sum;3,2|Average;1,05",
        "id,text,score|1,a,0.1|2,b,-0.25|3,c,3.3|Mean,,1.05",
    ],
)
def test_numbers_as_people_save_them(table, model, tmp_path):
    (tmp_path / "rows.csv").write_text(table.replace("|", "\n"), encoding="utf-8")
    assert numbers_in(model, tmp_path / "rows.csv") == [0.1, -0.25, 3.3]


def test_subtotals_between_the_rows_are_skipped(model, tmp_path):
    (tmp_path / "rows.csv").write_text(
        "text,score\na,1.5\nb,2\nSubtotal,3.5\nc,4\nd,1\nSubtotal,5\nsubtotal,2\ne,3\n"
    )
    assert numbers_in(model, tmp_path / "rows.csv") == [1.5, 2, 4, 1, 2, 3]


def test_a_word_for_totals_may_be_a_text(model, tmp_path):
    (tmp_path / "rows.csv").write_text("text,score\nkind,4.5\ncalm,3.5\nmean,0.5\n")
    assert numbers_in(model, tmp_path / "rows.csv") == [4.5, 3.5, 0.5]


@pytest.mark.parametrize("kind", [pyarrow.float32(), pyarrow.float64(), pyarrow.decimal128(5, 2)], ids=str)
def test_parquet(kind, model, tmp_path):
    numbers = pyarrow.array([0.1, None, -0.25, 3.0]).cast(kind)
    pyarrow.parquet.write_table(pyarrow.table({"text": list("abcd"), "label": numbers}), tmp_path / "rows.pq")
    assert numbers_in(model, tmp_path / "rows.pq", ignored_labels="NaN") == [0.1, -0.25, 3.0]


@pytest.mark.parametrize(
    ("cell", "told"),
    [
        ("", "missing. Give the row a number, or add NaN to ignored_labels"),
        ("NaN", "missing"),
        ("good", '"good". Write it as a plain number'),
        ("35%", '"35%". Write it as a plain number'),
        ("1,250", '"1,250", whose comma may part thousands or decimals'),
        ("1.250,75", '"1.250,75". Write it as a plain number'),
        ("inf", '"inf", which is too large'),
    ],
)
def test_a_cell_without_a_number_is_refused_by_line_unless_it_is_ignored(cell, told, model, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(f"text;score\na;1\nb;{cell}\nc;2\n")
    assert f'{path}:3: the number to predict, "score", is {told}' in the_error(preview(model, path))
    assert numbers_in(model, path, ignored_labels=cell or "NaN") == [1, 2]


def test_the_column_is_never_guessed_among_several(model, tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [{"text": "a", "label": 1, "score": 0.5, "stars": "4"}])
    assert "several that could be the number to predict" in the_error(preview(model, path))
    assert numbers_in(model, path, label_column="stars") == [4]
    write_rows(path, [{"text": "a", "stars": 4}])
    assert "do not include a number to predict. Name yours with label_column" in the_error(
        preview(model, path)
    )
