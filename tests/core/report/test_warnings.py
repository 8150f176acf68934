"""What would end in a wrong result is refused. The warnings that remain are kept with the run."""

import json
import re
import socket

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.program import answers, run, the_error, train
from tests.support.tiny import make_tiny, write_rows


def warnings_in(log):
    return re.findall(r"^warning: (.*)$", log, re.MULTILINE)


def test_the_summary_and_the_report_have_those_of_all_starts(tiny, tmp_path):
    job = {**tiny.options, "eval_file": tiny.data, "resume_from_checkpoint": "auto", "ranks": 2}
    first = train(tmp_path, **job, max_steps=2, warmup_steps=9)
    assert first.summary["warnings"] == warnings_in(first.log)
    assert len(first.summary["warnings"]) == 2

    second = train(tmp_path, **job, max_steps=3)
    assert len(warnings_in(second.log)) == 1
    assert sorted(second.summary["warnings"]) == sorted(first.summary["warnings"])
    page = (tmp_path / "report.html").read_text()
    assert [text for text in first.summary["warnings"] if text not in page] == []


def test_a_clean_run_has_none(tiny, tmp_path):
    assert train(tmp_path, **tiny.options, max_steps=1).summary["warnings"] == []
    assert "Warnings" not in (tmp_path / "report.html").read_text()


def test_mlflow_tags_that_are_not_json_are_named(tiny, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        # An empty variable counts as unset. The tags are then read before anything is sent.
        unset = {"MLFLOW_EXPERIMENT_NAME": "", "MLFLOW_RUN_ID": ""}
        env = {"MLFLOW_TRACKING_URI": address, "MLFLOW_TAGS": "team=a", **unset}
        result = train(tmp_path, **tiny.options, max_steps=1, report_to="mlflow", env=env)
    assert "MLFLOW_TAGS is not a JSON object" in result.log


def test_epochs_that_end_early_in_the_warm_up_are_refused(tiny, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", (tiny.records() * 14)[:172])
    job = {**tiny.options, "train_file": data, "num_train_epochs": 1, "per_device_train_batch_size": 4}
    message = the_error(run("plan", **job, nproc=24, warmup_steps=50))
    assert "end after 2 steps (172 rows in batches of 96)" in message
    assert "only 2% of learning_rate" in message

    job |= {"global_batch_size": 96, "output_dir": tmp_path / "out"}
    assert "warmup_ratio" in the_error(run("train", **job, warmup_steps=50))
    for fine in ({"warmup_steps": 50, "max_steps": 2}, {"warmup_steps": 3}, {"warmup_ratio": 0.5}):
        assert answers("plan", **job, **fine, json=True)[0]["steps"] == 2


def test_a_tensor_that_a_block_would_leave_out_is_refused(own_tiny):
    def evaluate_with(name):
        save_file(weights | {name: torch.ones(60)}, own_tiny.model / "model.safetensors")
        return run("eval", model_name_or_path=own_tiny.model, eval_file=own_tiny.data)

    weights = load_file(own_tiny.model / "model.safetensors")
    bias = "model.layers.1.self_attn.q_proj.bias"
    assert bias in the_error(evaluate_with(bias))
    for unused in ("v_head.summary.weight", "model.layers.11.input_layernorm.weight"):
        process = evaluate_with(unused)
        assert process.returncode == 0
        assert unused in warnings_in(process.stderr)[0]


def test_rouge_is_not_given_for_a_script_that_it_cannot_read(tmp_path):
    tiny = make_tiny(tmp_path, family="bart")
    write_rows(
        tiny.data, [{"prompt": "ring", "completion": text} for text in ("Привет, мир", "你好 1", "café")]
    )
    job = {**tiny.options, "eval_file": tiny.data, "output_dir": tmp_path / "out"}
    message = the_error(run("train", **job, metric_for_best_model="rougeL", load_best_model_at_end=True))
    assert "2 of the 3 answers" in message
    process = run("eval", **job)
    assert "so it is left out" in process.stderr
    assert {name for name in json.loads(process.stdout) if "rouge" in name or "loss" in name} == {"eval_loss"}
    assert "eval_chrf" in json.loads(process.stdout)


def test_class_counts_and_the_baseline_are_shown(tiny, tmp_path):
    def rows(name, **counts):
        labels = [label for label, count in counts.items() for _ in range(count)]
        return write_rows(
            tmp_path / name, [{"text": f"{name} {n}", "label": x} for n, x in enumerate(labels)]
        )

    files = {
        "train_file": rows("a.jsonl", fine=12, spam=1, urgent=1),
        "eval_file": rows("b.jsonl", fine=3, spam=1),
    }
    result = train(tmp_path / "out", model_name_or_path=tiny.model, **files, max_steps=1, ranks=2)
    assert "fine 12, spam 1, urgent 1. Always answering fine gives an accuracy of 0.857." in result.log
    assert "eval_baseline_accuracy 0.7500" in re.search("^Result: .*", result.log, re.MULTILINE)[0]
    assert result.summary["train_class_rows"] == {"fine": 12, "spam": 1, "urgent": 1}
    for metrics in (result.evaluations[-1], *answers("eval", adapter=tmp_path / "out", **files)):
        assert metrics["eval_class_rows"] == {"fine": 3, "spam": 1, "urgent": 0}
        assert metrics["eval_baseline_accuracy"] == pytest.approx(0.75)
    page = (tmp_path / "out/report.html").read_text()
    assert "<td>fine</td><td>12</td><td>3</td>" in page
    assert "<dt>Always answering the largest class</dt><dd>0.750</dd>" in page
