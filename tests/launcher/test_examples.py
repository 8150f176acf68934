"""Each example runs as it is written, on a tiny model of its family."""

import pytest

from tests.support.paths import ROOT
from tests.support.program import train
from tests.support.tiny import make_tiny

EXAMPLES = {
    "llama_qlora": ({}, "eval_perplexity"),
    "phi_full": ({"family": "phi"}, None),
    "bart_classifier": ({"family": "bart", "task": "classification"}, "eval_macro_f1"),
    "bart_regression": ({"family": "bart", "task": "regression"}, "eval_pearson"),
    "bart_summariser": ({"family": "bart"}, "eval_rougeL"),
    "roberta_tagger": ({"family": "roberta", "task": "multi_label"}, "eval_micro_f1"),
    "t5_translator": ({"family": "t5"}, "eval_chrf"),
}


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in ROOT.glob("examples/*.yaml")} - {"demo", "demo_dpo"})
)
def test_runs(name, tmp_path):
    making, metric = EXAMPLES[name]
    tiny = make_tiny(tmp_path, {"max_position_embeddings": 2048}, rows=60, **making)
    result = train(
        tmp_path / "out",
        config=ROOT / f"examples/{name}.yaml",
        model_name_or_path=tiny.model,
        train_file=tiny.data,
    )
    assert result.summary["status"] == "completed"
    assert metric in result.evaluations[-1] if metric else (tmp_path / "out/config.json").exists()


def test_supervised_tuning_and_then_dpo(tmp_path):
    tiny = make_tiny(tmp_path, {"max_position_embeddings": 2048})
    examples = ROOT / "examples"
    train(
        tmp_path / "sft",
        config=examples / "demo.yaml",
        model_name_or_path=tiny.model,
        train_file=examples / "demo.jsonl",
    )
    result = train(
        tmp_path / "dpo",
        config=examples / "demo_dpo.yaml",
        adapter=tmp_path / "sft",
        train_file=examples / "demo_pairs.jsonl",
    )
    assert result.metrics[0]["loss"] == pytest.approx(0.6931, abs=1e-4)
    assert result.evaluations[-1]["eval_rows"] == 12
