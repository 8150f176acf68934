"""T5, BART's relatives and the encoders: against the Python stack, and against themselves."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import pipeline

from benchmarks.contenders import ALL_BLOCKS
from tests.support import agreement, reference
from tests.support.against_transformers import (
    assert_full_fine_tuning_agrees,
    assert_generation_agrees,
    assert_merge_agrees,
    assert_qlora_agrees,
)
from tests.support.architectures import ENCODER_DECODERS, ENCODERS, FLAN_T5, PAD_ID
from tests.support.program import answers, read_adapter, run, the_error, train
from tests.support.simulated import on_gpu
from tests.support.tiny import CLASSES, edit_json, make_rows, make_tiny, write_rows

MODELS = {family: {"family": family} for family in ENCODER_DECODERS | ENCODERS}
MODELS["flan-t5"] = {"family": "t5", "config": FLAN_T5}
DROPOUTS = {
    "t5": {"dropout_rate": 0.1},
    "bert": {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1},
    "modernbert": dict.fromkeys(
        ("attention_dropout", "mlp_dropout", "embedding_dropout", "classifier_dropout"), 0.1
    ),
}
# The third step has one row, and leaves two of three ranks idle.
JOB = {
    "global_batch_size": 6,
    "max_steps": 3,
    "learning_rate": 2e-3,
    "adam_epsilon": 1e-6,
    "dtype": "float32",
}
LEAN = {"recomputed_blocks": ALL_BLOCKS, "mlp_tile_tokens": 9, "keep_expanded_weights": False}


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    """An encoder's rows are pairs. Some hold the padding token, which RoBERTa and M2M100 do not count."""
    tiny = make_tiny(tmp_path_factory.mktemp(request.param), **MODELS[request.param])
    rows, padding = tiny.records(), tiny.tokenizer().id_to_token(PAD_ID)
    for number, row in enumerate(rows):
        if "text" in row:
            row["text_pair"] = f"the sum{padding * (number % 2)} of a ring"
        else:
            row["prompt"] += f"{padding * (number % 2)} ring"
    write_rows(tiny.data, rows)
    return tiny


@pytest.fixture(scope="module")
def on_one_rank(model, tmp_path_factory):
    return train(tmp_path_factory.mktemp("one"), **model.options, **JOB)


def test_qlora_agrees_with_the_python_stack(model, tmp_path):
    assert_qlora_agrees(model, tmp_path)


def test_the_merged_model_answers_as_ours_does(model, tmp_path):
    assert_merge_agrees(
        model, tmp_path, reference.load(model.model, model.adapter, load_in_4bit=False, task=model.task)
    )
    if model.task == "seq2seq":
        assert_generation_agrees(model, {"num_beams": 3, "no_repeat_ngram_size": 2})
        return
    edit_json(tmp_path / "tokenizer_config.json", pad_token="<s>")
    texts = [{"text": row["text"], "text_pair": row["text_pair"]} for row in model.records()]
    expected = pipeline("text-classification", str(tmp_path))(texts)
    found = answers("predict", model_name_or_path=tmp_path, predict_file=model.data)
    assert [line["label"] for line in found] == [line["label"] for line in expected]
    assert [max(line["scores"].values()) for line in found] == pytest.approx(
        [line["score"] for line in expected], abs=1e-5
    )


@pytest.mark.parametrize(
    "setting",
    [{"ranks": 2, "micro_batch_tokens": 1, "stream_weights": True}, {"ranks": 3, **LEAN}, None],
    ids=["each row alone on two ranks", "recomputed on three", "simulated GPU"],
)
def test_no_neighbour_rank_plan_or_device_changes_the_result(setting, model, on_one_rank, tmp_path):
    found = train(tmp_path, **model.options, **JOB, **(setting or on_gpu()))
    agreement.assert_same_result(found, on_one_rank, read_adapter(model.adapter))


@pytest.mark.parametrize("family", DROPOUTS)
def test_dropout_changes_the_result_and_the_plan_does_not(family, tmp_path):
    tiny = make_tiny(tmp_path, family=family)
    plain = train(tmp_path / "plain", **tiny.options, **JOB)
    edit_json(tiny.model / "config.json", **DROPOUTS[family])
    kept, lean = (train(tmp_path / str(len(plan)), **tiny.options, **JOB, **plan) for plan in ({}, LEAN))
    agreement.assert_same_result(lean, kept, read_adapter(tiny.adapter))
    assert agreement.relative_error(kept.column("loss"), plain.column("loss")) > 1e-3


def test_t5_generates_on_the_simulated_gpu(tmp_path):
    tiny = make_tiny(tmp_path, FLAN_T5, family="t5", rows=3)
    job = {
        **tiny.options,
        "predict_file": tiny.data,
        "max_new_tokens": 15,
        "dtype": "float32",
        "num_beams": 2,
    }
    assert answers("predict", **job, **on_gpu()) == answers("predict", **job)


@pytest.mark.parametrize(
    ("family", "task"), [("t5", "classification"), ("mbart", "classification"), ("distilbert", "regression")]
)
def test_the_other_tasks(family, task, tmp_path):
    tiny = make_tiny(tmp_path, family=family, task=task)
    assert_qlora_agrees(tiny, tmp_path)
    assert_merge_agrees(
        tiny, tmp_path / "merged", reference.load(tiny.model, tiny.adapter, load_in_4bit=False, task=task)
    )


@pytest.mark.parametrize("name", ["t5", "flan-t5", "m2m_100", "bert", "roberta", "modernbert"])
def test_full_fine_tuning_agrees_with_trainer(name, tmp_path):
    assert_full_fine_tuning_agrees(
        make_tiny(tmp_path, **MODELS[name]), tmp_path, weight_decay=0.0, adam_epsilon=1e-6
    )


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "modernbert"])
def test_a_bare_encoder_gets_a_head_that_peft_loads(family, tmp_path):
    """Its file has no head or pooler, no prefix, and the old names of its norms."""
    tiny = make_tiny(tmp_path, {"classifier_pooling": "cls"}, family=family)
    weights = {
        name.partition(".")[2].replace("LayerNorm.weight", "LayerNorm.gamma"): tensor
        for name, tensor in load_file(tiny.model / "model.safetensors").items()
        if not any(part in name for part in ("classifier", "pooler", "head."))
    }
    save_file(weights, tiny.model / "model.safetensors", {"format": "pt"})
    edit_json(tiny.model / "config.json", remove=["architectures"])
    result = train(tmp_path / "out", **tiny.options | {"adapter": None}, **JOB, load_in_4bit=False)
    assert "a new one for 4 classes" in result.log
    assert "warning" not in result.log

    loaded = reference.load(tiny.model, tmp_path / "out", load_in_4bit=False, task="classification").eval()
    expected = torch.tensor(reference.logits(loaded, tiny.rows())).softmax(1)
    found = answers("predict", adapter=tmp_path / "out", predict_file=tiny.data)
    torch.testing.assert_close(
        torch.tensor([[line["scores"][name] for name in CLASSES] for line in found]), expected
    )


def test_an_encoder_generates_no_text(tmp_path):
    tiny = make_tiny(tmp_path, family="bert")
    write_rows(tiny.data, make_rows("causal_lm", 3))
    message = the_error(run("preview", **tiny.options | {"adapter": None}, task="causal_lm"))
    assert "is an encoder, so its task is classification, multi_label or regression" in message
