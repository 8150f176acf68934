"""class_weights and label_smoothing_factor, against PyTorch's losses under Trainer."""

import pytest
import torch
from torch.nn import functional

from tests.support import agreement, reference
from tests.support.against_transformers import TEN_STEPS
from tests.support.program import answers, read_adapter, run, the_error, train
from tests.support.simulated import on_gpu
from tests.support.tiny import make_tiny

WEIGHTS = torch.tensor([1, 5, 0.25, 1])
# Of 13 rows, the first class has four and the others three.
BALANCED = 13 / 4 / torch.tensor([4, 3, 3, 3])
CASES = {
    "weights and smoothing": (
        {"family": "bert"},
        {"class_weights": ["Card=5", "other=0.25"], "label_smoothing_factor": 0.2},
        lambda logits, labels: functional.cross_entropy(logits, labels, WEIGHTS, label_smoothing=0.2),
    ),
    "balanced": (
        {"task": "classification"},
        {"class_weights": "balanced"},
        lambda logits, labels: functional.cross_entropy(logits, labels, BALANCED),
    ),
    "several labels": (
        {"family": "bert", "task": "multi_label"},
        {"class_weights": WEIGHTS.tolist()},
        lambda logits, labels: functional.binary_cross_entropy_with_logits(
            logits, labels, pos_weight=WEIGHTS
        ),
    ),
    "smoothed text": ({}, {"label_smoothing_factor": 0.2}, None),
}


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_trainer_on_any_ranks_and_devices(case, tmp_path):
    making, options, loss = CASES[case]
    tiny = make_tiny(tmp_path, **making)
    start = read_adapter(tiny.adapter)
    model = reference.load(tiny.model, tiny.adapter, task=tiny.task)
    expected = reference.train(model, tiny.rows(), loss, **TEN_STEPS, **({} if loss else options))
    job = {
        **tiny.options,
        **TEN_STEPS,
        **options,
        "global_batch_size": 4,
        "shuffle": False,
        "dtype": "float32",
    }
    del job["per_device_train_batch_size"]
    for name, setting in {"one": {}, "three": {"ranks": 3, "micro_batch_tokens": 1}, "gpu": on_gpu()}.items():
        agreement.assert_same_result(
            train(tmp_path / name, **job, **setting), expected, start, agreement.WITH_THE_REFERENCE
        )


def test_evaluation_is_unweighted_and_has_matthews_correlation(tmp_path):
    tiny = make_tiny(tmp_path, task="classification", rows=40)
    job = {**tiny.options, "eval_file": tiny.data}
    weighted = train(
        tmp_path / "out",
        **job,
        class_weights="card=1.5",
        label_smoothing_factor=0.1,
        max_steps=5,
        learning_rate=5e-3,
    )
    (metrics,) = answers("eval", adapter=tmp_path / "out", eval_file=tiny.data)
    assert weighted.evaluations[-1]["eval_loss"] == pytest.approx(metrics["eval_loss"], rel=1e-6)

    logits = reference.logits(reference.load(tiny.model, tmp_path / "out", task=tiny.task), tiny.rows())
    given = functional.one_hot(torch.tensor([row["labels"] for row in tiny.rows()])).double()
    chosen = functional.one_hot(torch.tensor(logits).argmax(1), 4).double()
    # It is the correlation of the two tables of ones and zeros, each centred by column.
    expected = functional.cosine_similarity(
        *((table - table.mean(0)).flatten() for table in (given, chosen)), dim=0
    )
    assert expected != 0
    assert metrics["eval_matthews_correlation"] == pytest.approx(expected.item())
    precisions = [
        None if share.isnan() else share.item() for share in (given * chosen).sum(0) / chosen.sum(0)
    ]
    assert list(metrics["eval_class_precision"].values()) == pytest.approx(precisions)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"class_weights": [1, 2]}, "a number for each of the 4 classes"),
        ({"class_weights": "card=0"}, "A weight is from"),
        ({"class_weights": "fraud=2"}, '"fraud"'),
        ({"class_weights": ["card=2", "Card=3"]}, "two weights"),
        ({"threshold": 0.3}, "threshold does not apply to the task classification"),
        ({"task": "multi_label", "label_smoothing_factor": 0.1}, "label_smoothing_factor does not apply"),
    ],
)
def test_refuses_what_it_cannot_apply(options, cause, tmp_path):
    assert cause in the_error(run("preview", **make_tiny(tmp_path, family="bert").options, **options))
