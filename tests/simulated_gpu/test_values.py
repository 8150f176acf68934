"""The shipped program on simulated GPUs gives the CPU's numbers."""

import json

import pytest
import torch

from tests.support import agreement
from tests.support.architectures import FAMILIES
from tests.support.program import answers, read_adapter, train
from tests.support.simulated import on_gpu
from tests.support.tiny import make_rows, make_tiny, write_rows

CASES = [
    (family, task)
    for family in FAMILIES
    for task in ("seq2seq" if family == "bart" else "causal_lm", "classification")
]
# With 13 rows the third step has one, and leaves two of three ranks idle.
JOB = {"global_batch_size": 6, "max_steps": 3, "lora_dropout": 0.1, "learning_rate": 2e-3}
# Below this, AdamW would make a whole step of a gradient that is only rounding.
JOB["adam_epsilon"] = 1e-6


@pytest.fixture(scope="module", params=CASES, ids=" ".join)
def model(request, tmp_path_factory):
    family, task = request.param
    return make_tiny(tmp_path_factory.mktemp(family), family=family, task=task, dtype=torch.bfloat16)


def test_float32_on_one_gpu_and_resumed_on_three(model, tmp_path):
    job = {**model.options, **JOB, "eval_file": model.data, "dtype": "float32", "save_steps": 1}
    job["report_samples"] = 1  # generating is the slowest part of a simulated run
    expected = train(tmp_path / "cpu", **job)
    one = train(tmp_path / "one", **job, **on_gpu())
    three = train(
        tmp_path / "three", **job, **on_gpu(gpus=3), resume_from_checkpoint=tmp_path / "one/checkpoint-1"
    )
    assert [rank["device"][:5] for rank in three.summary["ranks"]] == ["GPU 0", "GPU 1", "GPU 2"]
    for found in (one, three):
        agreement.assert_same_result(found, expected, read_adapter(model.adapter))
        assert found.evaluations[-1]["eval_loss"] == pytest.approx(
            expected.evaluations[-1]["eval_loss"], rel=agreement.BETWEEN_OUR_RUNS.loss
        )


def test_16_bits_on_a_cards_own_path(model, tmp_path):
    job = {**model.options, **JOB, **agreement.SHOW_GRADIENTS}
    if model.task == "classification":
        # The tolerance is for a mean over many targets, and a row has only one.
        job |= {
            "train_file": write_rows(tmp_path / "rows.jsonl", make_rows(model.task, 64)),
            "global_batch_size": 64,
        }
    expected = train(tmp_path / "cpu", **job)
    for card, dtype, kernel, tolerance in (
        ("a100", "bfloat16", "flash", agreement.BFLOAT16),
        ("t4", "float16", "efficient", agreement.FLOAT16),
    ):
        found = train(tmp_path / card, **job, **on_gpu(card, trace=tmp_path / card / "trace"))
        assert found.summary["options"]["dtype"] == dtype
        (trace,) = (tmp_path / card / "trace").iterdir()
        assert f"_{kernel}_attention_backward" in trace.read_text()
        agreement.assert_same_result(found, expected, read_adapter(model.adapter), tolerance)


def leaves(lines):
    """The numbers apart from the rest, and without the time."""
    numbers = []
    timeless = [{name: value for name, value in line.items() if name != "eval_runtime"} for line in lines]
    return numbers, json.loads(json.dumps(timeless), parse_float=lambda text: numbers.append(float(text)))


@pytest.mark.parametrize(("command", "gpus"), [("eval", 1), ("predict", 3)])
def test_eval_and_predict(command, gpus, model):
    job = {**model.options, f"{command}_file": model.data, "dtype": "float32"}
    if model.task != "classification":
        job["max_new_tokens"] = 4
    found_numbers, found = leaves(answers(command, **job, **on_gpu(gpus=gpus)))
    expected_numbers, expected = leaves(answers(command, **job))
    assert found == expected != []
    assert found_numbers == pytest.approx(expected_numbers, rel=agreement.WITH_THE_REFERENCE.loss)
