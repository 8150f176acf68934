"""Language codes, prefixes and translation columns, against transformers' own tokenizers."""

import json

import pytest
import sacrebleu
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    MBart50Tokenizer,
    MBartTokenizer,
    NllbTokenizer,
    T5Tokenizer,
)

from tests.support import reference
from tests.support.program import answers, command_line, execute, run, the_error, train
from tests.support.tiny import WORDS, edit_json, make_model, make_rows, make_tiny, write_rows

PIECES = ["<s>", "<pad>", "</s>", "<unk>", *sorted(set(WORDS.replace(" ", "▁")))]
SCORED = [(piece, -1.0) for piece in PIECES]
NUMBERED = {piece: index for index, piece in enumerate(PIECES)}
# The model's type, its tokenizer, and its codes for English and German.
TRANSLATORS = {
    "mbart-25": ("mbart", lambda: MBartTokenizer(vocab=SCORED), "en_XX", "de_DE"),
    "mbart-50": ("mbart", lambda: MBart50Tokenizer(vocab=SCORED), "en_XX", "de_DE"),
    "nllb": ("m2m_100", lambda: NllbTokenizer(vocab=NUMBERED, merges=[]), "eng_Latn", "deu_Latn"),
}
PAIRS = [(row["prompt"], row["completion"].strip()[:40].strip()) for row in make_rows("seq2seq", 6)]


def make_translator(name, folder):
    family, make_tokenizer, source, target = TRANSLATORS[name]
    ids = {"pad_token_id": 1, "eos_token_id": 2, "forced_eos_token_id": 2, "decoder_start_token_id": 2}
    make_model(family, "seq2seq", ids).save_pretrained(folder / "model")
    make_tokenizer().save_pretrained(folder / "model")
    keys = [code.partition("_")[0] for code in (source, target)]
    rows = [{"id": 7, "translation": dict(zip(keys, pair, strict=True))} for pair in PAIRS]
    data = write_rows(folder / "rows.jsonl", rows)
    return {
        "model_name_or_path": folder / "model",
        "train_file": data,
        "source_lang": source,
        "target_lang": target,
    }


@pytest.mark.parametrize("name", TRANSLATORS)
def test_trains_on_transformers_ids_and_the_result_knows_its_languages(name, tmp_path):
    job = make_translator(name, tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(
        tmp_path / "model", src_lang=job["source_lang"], tgt_lang=job["target_lang"]
    )
    encoded = [tokenizer(source, text_target=target) for source, target in PAIRS]
    rows = [{"input_ids": row.input_ids, "labels": row.labels} for row in encoded]
    assert answers("preview", **job, json=True) == rows

    out, merged = tmp_path / "out", tmp_path / "merged"
    result = train(
        out, **job, global_batch_size=1, shuffle=False, max_steps=12, learning_rate=1e-2, load_in_4bit=False
    )
    base = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "model")
    assert result.metrics[0]["loss"] == pytest.approx(
        base(**reference.padded(rows[:1])).loss.item(), rel=1e-5
    )

    found = answers("predict", adapter=out, predict_file=job["train_file"], max_new_tokens=8)
    answers("merge", adapter=out, output_dir=merged, dtype="float32")
    model, saved = AutoModelForSeq2SeqLM.from_pretrained(merged), AutoTokenizer.from_pretrained(merged)
    generated = [
        model.generate(**saved(source, return_tensors="pt"), max_new_tokens=8)[0] for source, _ in PAIRS
    ]
    assert all(saved.convert_tokens_to_ids(job["target_lang"]) in ids[:2] for ids in generated)
    assert [line["text"] for line in found] == saved.decode(
        [ids.tolist() for ids in generated], skip_special_tokens=True
    )


@pytest.mark.parametrize(
    ("code", "cause"), [(None, "target_lang is not set"), ("de", "one such as deu_Latn")]
)
def test_a_missing_or_unknown_code_is_refused(code, cause, tmp_path):
    assert cause in the_error(run("preview", **make_translator("nllb", tmp_path) | {"target_lang": code}))


def test_a_prefix_is_kept_with_the_result_and_scores_are_sacrebleus(tmp_path):
    tiny = make_tiny(tmp_path, family="t5")
    write_rows(tiny.data, [{"translation": {"en": source, "de": target}} for source, target in PAIRS])
    assert "no direction was given" in the_error(run("preview", **tiny.options))
    job = {**tiny.options, "source_lang": "en", "target_lang": "de", "source_prefix": "the sum: "}
    expected = [tiny.tokenizer().encode(f"the sum: {source}").ids for source, _ in PAIRS]
    assert [row["input_ids"] for row in answers("preview", **job, json=True)] == expected

    out = tmp_path / "out"
    trained = train(
        out,
        **job,
        max_steps=60,
        learning_rate=2e-2,
        eval_file=tiny.data,
        eval_steps=60,
        metric_for_best_model="chrf",
        load_best_model_at_end=True,
    )
    assert json.loads((out / "ringtune.json").read_text())["source_prefix"] == "the sum: "
    (metrics,) = answers("eval", adapter=out, eval_file=tiny.data)
    assert metrics["eval_loss"] == pytest.approx(trained.evaluations[-1]["eval_loss"], rel=1e-6)
    texts = [line["text"] for line in answers("predict", adapter=out, predict_file=tiny.data)]
    targets = [[target for _, target in PAIRS]]
    assert metrics["eval_bleu"] == pytest.approx(sacrebleu.corpus_bleu(texts, targets).score)
    assert metrics["eval_chrf"] == pytest.approx(sacrebleu.corpus_chrf(texts, targets).score)
    assert metrics["eval_chrf"] > 10


def test_a_space_that_ends_a_text_is_no_token_for_t5(tmp_path):
    """Flan-T5's tokenizer.json lacks the step that transformers gives it."""
    tiny = make_tiny(tmp_path, family="t5")
    T5Tokenizer(
        vocab=[(piece, -1.0) for piece in ["<pad>", "</s>", *PIECES[3:]]], extra_ids=0
    ).save_pretrained(tiny.model)
    edit_json(tiny.model / "tokenizer.json", pre_tokenizer={"type": "Metaspace", "replacement": "▁"})
    write_rows(tiny.data, [{"source": "a ring ", "target": "the sum "}])
    expected = AutoTokenizer.from_pretrained(tiny.model)("a ring ", text_target="the sum ")
    assert answers("preview", **tiny.options, json=True) == [
        {"input_ids": expected.input_ids, "labels": expected.labels}
    ]


def test_several_text_columns_are_joined(tmp_path):
    tiny = make_tiny(tmp_path, family="bert")
    rows = [
        {"title": title, "body": "a ring", "label": label}
        for title, label in [("sum", "card"), (None, "other")]
    ]
    job = {**tiny.options, "train_file": write_rows(tiny.data, rows)}
    expected = [tiny.tokenizer().encode(text).ids for text in ("sum a ring", "a ring")]
    for columns in (["title", "body"], "Title, body"):
        assert [
            row["input_ids"] for row in answers("preview", **job, text_column=columns, json=True)
        ] == expected
    overridden = execute([*command_line("preview", **job, text_column="title"), "--text_column", "body"])
    assert overridden.returncode == 0, overridden.stderr
    assert 'no "head"' in the_error(run("preview", **job, text_column=["head", "body"]))
