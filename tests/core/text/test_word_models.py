"""WordPiece and Unigram, in the pipelines that BERT, T5, XLM-R and mBART have them in."""

import json
import random

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer

from tests.core.text import probe, samples
from tests.core.text.character_maps import RULES, precompiled, precompiled_stage
from tests.core.text.samples import EVERY_CHARACTER, added, metaspace, replace, sequence, write_tokenizer

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
BERT_STEPS = ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"]
WORD_PIECE = {
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
}
UNIGRAM = {"pre_tokenizer": metaspace(), "decoder": metaspace()}


def bert_normalizer(*steps):
    return {"type": "BertNormalizer"} | {step: step in steps for step in BERT_STEPS}


PIPELINES = {
    "cased": WORD_PIECE | {"normalizer": bert_normalizer(*BERT_STEPS[:2]) | {"strip_accents": None}},
    "uncased": WORD_PIECE | {"normalizer": bert_normalizer(*BERT_STEPS) | {"strip_accents": None}},
    "t5": UNIGRAM
    | {
        "normalizer": precompiled_stage(),
        "pre_tokenizer": sequence("pretokenizers", {"type": "WhitespaceSplit"}, metaspace()),
    },
    "xlm-r": UNIGRAM
    | {
        "normalizer": sequence(
            "normalizers",
            precompiled_stage(),
            {"type": "Strip", "strip_left": False, "strip_right": True},
            replace("▁", Regex=" {2,}"),
        )
    },
    "bytes": UNIGRAM
    | {
        "normalizer": sequence(
            "normalizers", {"type": "Lowercase"}, {"type": "Strip", "strip_left": True, "strip_right": True}
        )
    },
}


def trained_word_pieces():
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=12))
    tokenizer.normalizer, tokenizer.pre_tokenizer = (
        normalizers.BertNormalizer(lowercase=False),
        pre_tokenizers.BertPreTokenizer(),
    )
    trainer = trainers.WordPieceTrainer(vocab_size=900, special_tokens=SPECIALS, show_progress=False)
    tokenizer.train_from_iterator([samples.PROSE, samples.PROSE.lower()], trainer)
    return tokenizer


def unigram(byte_fallback):
    """Its scores are whole numbers, so that many cuts tie."""
    chance, text = random.Random(0), samples.PROSE.replace(" ", "▁")
    pieces = [
        text[start : start + chance.randint(1, 5)] for start in chance.choices(range(len(text)), k=3000)
    ]
    tokens = SPECIALS + (samples.FALLBACK_TOKENS[:0xF0] if byte_fallback else []) + sorted(set(pieces))
    scored = [[token, -float(chance.randint(1, 4))] for token in tokens]
    return {"type": "Unigram", "unk_id": 1, "vocab": scored, "byte_fallback": byte_fallback}


@pytest.mark.parametrize("name", PIPELINES)
def test_encodes_and_decodes_like_the_reference(name, tmp_path):
    model = (
        json.loads(trained_word_pieces().to_str())["model"] if "cased" in name else unigram(name == "bytes")
    )
    path = write_tokenizer(
        tmp_path, **PIPELINES[name], model=model, added_tokens=[added("[SEP]", special=True)]
    )
    texts = samples.random_texts(
        20_000 if samples.EXHAUSTIVE else 600, 0, [*SPECIALS, *RULES, "ﬁ\u0301", " do not 's"]
    )
    probe.assert_decodes_alike(path, probe.assert_encodes_alike(path, texts))


@pytest.mark.parametrize("step", BERT_STEPS)
def test_berts_normalizer_on_every_character(step, tmp_path):
    texts = [EVERY_CHARACTER[at : at + 30_000] for at in range(0, len(EVERY_CHARACTER), 30_000)]
    path = write_tokenizer(tmp_path, normalizer=bert_normalizer(step))
    normalize = probe.load_reference(path).normalizer.normalize_str
    found = probe.ask("encode", path, [text.encode() for text in texts])
    probe.assert_same(texts, [ids[::4].decode() for ids in found], [normalize(text) for text in texts])


def test_a_damaged_character_map_is_refused_or_harmless(tmp_path):
    chance, whole = random.Random(0), precompiled()
    used = [place for place, byte in enumerate(whole) if byte]
    refused = 0
    for _ in range(100):
        blob = bytearray(whole)
        for place in chance.sample(used, 3):
            blob[place] = chance.randrange(256)
        try:
            probe.encode(
                write_tokenizer(tmp_path, normalizer=precompiled_stage(bytes(blob))), ["".join(RULES)]
            )
        except probe.RejectedError:
            refused += 1
    assert 0 < refused < 100


@pytest.mark.parametrize(
    "settings", [{}, {"do_lower_case": False}, {"do_lower_case": True, "strip_accents": False}]
)
def test_vocab_txt_alone_gives_transformers_ids(settings, tmp_path):
    trained_word_pieces().model.save(str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    texts = [text.replace("\0", "") for text in samples.random_texts(200, 0, SPECIALS)]
    expected = AutoTokenizer.from_pretrained(tmp_path)(texts, texts[::-1]).input_ids
    # As an editor on Windows saves it.
    (tmp_path / "vocab.txt").write_bytes(
        b"\xef\xbb\xbf" + (tmp_path / "vocab.txt").read_bytes().replace(b"\n", b"\r\n")
    )
    (tmp_path / "converted").write_bytes(probe.ask("convert", tmp_path, [b"bert"])[0])
    pairs = list(zip(texts, texts[::-1], strict=True))
    probe.assert_same(pairs, probe.encode_pairs(tmp_path / "converted", pairs), expected)
