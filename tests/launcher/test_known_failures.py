"""Ways in which fine-tuning runs commonly go wrong, where no other test has them."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from benchmarks.memory import LLAMA_3_8B, make_job
from tests.support import agreement, reference
from tests.support.program import answers, read_adapter, run, the_error, train
from tests.support.resuming import assert_identical
from tests.support.tiny import make_tiny, write_rows

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<s>{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)


def edit_weights(tiny, change):
    tensors = load_file(tiny.model / "model.safetensors")
    change(tensors)
    save_file(tensors, tiny.model / "model.safetensors")


def test_phis_attention_scores_may_pass_float16s_range(tmp_path):
    tiny = make_tiny(tmp_path, family="phi")
    edit_weights(
        tiny,
        lambda weights: [weights[f"model.layers.0.self_attn.{name}_proj.bias"].fill_(200) for name in "qk"],
    )
    (found,) = answers("eval", **tiny.options, eval_file=tiny.data, dtype="float16")
    assert found["eval_loss"] == pytest.approx(
        answers("eval", **tiny.options, eval_file=tiny.data)[0]["eval_loss"], rel=0.05
    )


def test_an_end_of_turn_token_that_was_never_trained_is_taught_too(own_tiny, tmp_path):
    write_rows(own_tiny.data, own_tiny.records()[:1])
    job = {**own_tiny.options, "adapter": None, "max_steps": 60, "learning_rate": 1e-2, "save_steps": 30}
    job["load_in_4bit"] = False
    assert "cannot tell" not in train(tmp_path / "known", **job | {"max_steps": 1}).log
    edit_weights(
        own_tiny,
        lambda weights: weights["model.embed_tokens.weight"][-3:].copy_(
            weights["model.embed_tokens.weight"][1]
        ),
    )
    out = tmp_path / "out"
    assert "</s>, which this model cannot tell from 3 other" in train(out, **job, ranks=2).log
    # Among four tokens that are alike, none could have more than a quarter.
    logits = reference.logits(reference.load(own_tiny.model, out, load_in_4bit=False), own_tiny.rows())
    assert torch.from_numpy(logits[-2]).softmax(0)[1] > 0.9

    train(tmp_path / "resumed", **job, ranks=2, resume_from_checkpoint=out / "checkpoint-30")
    assert_identical(tmp_path / "resumed", out)
    assert "train a new one" in the_error(run("train", **own_tiny.options, output_dir=tmp_path / "old"))


def test_a_chat_models_template_and_stop_token_reach_predict_and_merge(tmp_path):
    tiny = make_tiny(tmp_path, {"tie_word_embeddings": False})
    question = [{"role": "user", "content": "ring"}]
    write_rows(tiny.data, [{"messages": [*question, {"role": "assistant", "content": "tune the rank"}]}])
    (tmp_path / "template.jinja").write_text(TEMPLATE)
    train(
        tmp_path / "out",
        **tiny.options,
        chat_template=tmp_path / "template.jinja",
        max_steps=40,
        learning_rate=1e-2,
    )
    assert answers("predict", adapter=tmp_path / "out", predict_file=tiny.data) == [{"text": "tune the rank"}]

    answers("merge", adapter=tmp_path / "out", output_dir=tmp_path / "merged")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "merged")
    ids = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")[
        "input_ids"
    ]
    found = reference.load(tmp_path / "merged", None, load_in_4bit=False).generate(ids, max_new_tokens=20)
    assert tokenizer.decode(found[0, ids.shape[1] :]) == "tune the rank<s>"


def test_one_long_row_at_the_end_is_planned_for(tiny, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"text": "ring"}] * 99 + [{"text": "tune " * 90}])
    summary = train(
        tmp_path / "out",
        **{**tiny.options, "train_file": data},
        global_batch_size=1,
        num_train_epochs=1,
        shuffle=False,
    ).summary
    assert summary["plan"]["planned_tokens"] > 90
    assert summary["peak_memory_bytes"] <= summary["planned_memory_bytes"]


def test_an_update_below_a_quantisation_step_survives_merging(tmp_path):
    tiny = make_tiny(tmp_path, dtype=torch.float16, lora={"lora_alpha": 0.2})
    answers("merge", **tiny.options, output_dir=tmp_path / "merged", load_in_4bit=False)
    name = "model.layers.0.mlp.up_proj"
    a, b = (read_adapter(tiny.adapter)[f"base_model.model.{name}.lora_{part}.weight"] for part in "AB")
    before, after = (
        read_adapter(folder)[f"{name}.weight"].astype("float32")
        for folder in (tiny.model, tmp_path / "merged")
    )
    assert abs(0.04 * b @ a).max() < 0.01 * abs(before).max()
    assert agreement.relative_error(after - before, 0.04 * b @ a) < 0.2


def test_evaluation_rows_that_are_trained_on_are_counted(tiny, tmp_path):
    held_out = write_rows(
        tmp_path / "held_out.jsonl", [*tiny.records()[:2], {"prompt": "new", "completion": " row"}]
    )
    assert "2 of the 3 evaluation rows" in run("preview", **tiny.options, eval_file=held_out).stderr


def test_a_result_too_large_for_the_disk_is_refused_before_loading(tmp_path):
    vast = {
        **LLAMA_3_8B,
        "intermediate_size": 2**24,
        "hidden_size": 2**16,
        "head_dim": 128,
        "num_hidden_layers": 1024,
    }
    assert "Make room" in the_error(run("train", **make_job(tmp_path, vast, 1, 16), use_peft=False))


def test_a_record_from_a_later_release_is_refused(tiny, tmp_path):
    train(tmp_path, **tiny.options, max_steps=1)
    record = json.loads((tmp_path / "ringtune.json").read_text())
    (tmp_path / "ringtune.json").write_text(json.dumps(record | {"format_version": 2}))
    assert "upgrade" in the_error(run("eval", adapter=tmp_path, eval_file=tiny.data))


def test_an_adapter_on_another_base_is_pointed_out(own_tiny, tmp_path):
    train(tmp_path / "out", **own_tiny.options, max_steps=1)
    assert "warning" not in run("eval", adapter=tmp_path / "out", eval_file=own_tiny.data).stderr
    edit_weights(own_tiny, lambda weights: weights["model.norm.weight"].mul_(2))
    assert "trained on other weights" in run("eval", adapter=tmp_path / "out", eval_file=own_tiny.data).stderr


@pytest.mark.parametrize("use_peft", [True, False])
def test_eval_encodes_and_splits_as_training_did(use_peft, tiny, tmp_path):
    data = {"train_file": tiny.data, "eval_split": 0.3}
    settings = {"max_length": 12, "truncation": "keep_end", "completion_only_loss": False, "seed": 7}
    result = train(
        tmp_path, model_name_or_path=tiny.model, **data, **settings, use_peft=use_peft, max_steps=1
    )
    (again,) = answers("eval", **{"adapter" if use_peft else "model_name_or_path": tmp_path}, **data)
    assert again["eval_loss"] == pytest.approx(result.evaluations[-1]["eval_loss"], rel=1e-6)


def test_scores_that_are_not_finite_give_no_answers(own_tiny):
    edit_weights(own_tiny, lambda weights: weights["model.norm.weight"].fill_(torch.nan))
    for command in ("eval", "predict"):
        process = run(command, **own_tiny.options, **{f"{command}_file": own_tiny.data})
        the_error(process, status=1)
        assert process.stdout == ""


def test_the_best_model_waits_for_float16s_first_update(tiny, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"prompt": "ring", "completion": ""}])
    job = {**tiny.options, "train_file": data, "eval_file": data, "dtype": "float16", "max_steps": 8}
    summary = train(tmp_path / "out", **job, eval_steps=1, load_best_model_at_end=True).summary
    assert 0 < summary["skipped_steps"] < summary["best_evaluation"]["step"]
