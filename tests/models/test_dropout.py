"""The families' own dropout: the same on any ranks, with the right gradient, and only in training."""

import pytest

from benchmarks.contenders import ALL_BLOCKS
from tests.support import agreement
from tests.support.program import answers, read_adapter, train
from tests.support.simulated import on_gpu, read_traces
from tests.support.slope import slope_over_norm
from tests.support.tiny import edit_json, make_tiny

BART = {"dropout": 0.1, "attention_dropout": 0.1, "activation_dropout": 0.1, "classifier_dropout": 0.1}
CASES = {
    "bart": {"family": "bart", "config": BART},
    "bart classifier": {"family": "bart", "task": "classification", "config": BART},
    "phi": {"family": "phi", "config": {"resid_pdrop": 0.1, "embd_pdrop": 0.1, "attention_dropout": 0.1}},
    "mistral": {"family": "mistral", "config": {"attention_dropout": 0.1}},
    "qwen2": {"family": "qwen2", "config": {"attention_dropout": 0.1}},
    "qwen3 classifier": {"family": "qwen3", "task": "classification", "config": {"attention_dropout": 0.1}},
}
# With 13 rows, each epoch ends with a step of one row, so that some ranks have none.
JOB = {"global_batch_size": 6, "max_steps": 6, "lora_dropout": 0.2, "learning_rate": 2e-3}


@pytest.fixture(scope="module", params=CASES)
def dropping(request, tmp_path_factory):
    return make_tiny(tmp_path_factory.mktemp("dropping"), **CASES[request.param])


def test_one_two_and_three_ranks_agree(dropping, tmp_path):
    job = {**dropping.options, **JOB, "eval_file": dropping.data}
    alone = train(tmp_path / "1", **job)
    for ranks, plan in ((2, {"recomputed_blocks": ALL_BLOCKS}), (3, {"micro_batch_tokens": 1})):
        result = train(tmp_path / str(ranks), **job, ranks=ranks, **plan)
        agreement.assert_same_result(result, alone, read_adapter(dropping.adapter))
        assert result.evaluations[-1]["eval_loss"] == pytest.approx(
            alone.evaluations[-1]["eval_loss"], rel=1e-5
        )
        assert result.evaluations[-1]["eval_rows"] == 13


def test_the_gpus_code_gives_the_same_result(dropping, tmp_path):
    job = {**dropping.options, **JOB, **agreement.SHOW_GRADIENTS, "global_batch_size": 2, "dtype": "float32"}
    found, expected = (
        agreement.gradients(train(tmp_path / name, **job, **program), read_adapter(dropping.adapter))
        for name, program in (("gpu", on_gpu()), ("cpu", {}))
    )
    agreement.assert_tensors_agree(found, expected, 1e-4)


def test_the_gradient_is_the_slope_of_the_loss(dropping, tmp_path):
    assert slope_over_norm({**dropping.options, **JOB}, tmp_path, 0.002) == pytest.approx(1, rel=2e-3)


def test_an_older_card_drops_attention_in_the_librarys_kernel(tmp_path):
    tiny = make_tiny(tmp_path, {"attention_dropout": 0.3}, family="bart")
    job = {**tiny.options, **JOB, **on_gpu("t4", trace=tmp_path / "trace")}
    assert slope_over_norm(job, tmp_path, 0.03) == pytest.approx(1, rel=3e-2)
    names = {record["name"] for record in read_traces(tmp_path / "trace")[0]}
    assert "aten::_efficient_attention_backward" in names
    assert "aten::_softmax" not in names


@pytest.mark.parametrize(
    ("case", "field"),
    [(case, field) for case in ("bart classifier", "phi") for field in CASES[case]["config"]],
)
def test_each_setting_acts_in_training_only(case, field, tmp_path):
    tiny = make_tiny(tmp_path, **{**CASES[case], "config": {}})

    def losses(name):
        (evaluation,) = answers("eval", **tiny.options, eval_file=tiny.data)
        return train(tmp_path / name, **tiny.options, max_steps=1).metrics[0]["loss"], evaluation["eval_loss"]

    before = losses("before")
    edit_json(tiny.model / "config.json", **{field: 0.3})
    after = losses("after")
    assert after[0] != pytest.approx(before[0], rel=1e-5)
    assert after[1] == before[1]
