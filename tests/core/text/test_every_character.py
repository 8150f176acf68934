"""Sweeps of all code points. If one fails after an upgrade, run core/text/generate_unicode_tables.py."""

import unicodedata

import pytest

from tests.core.text import probe, samples
from tests.core.text.samples import EVERY_CHARACTER, added, sequence, split, write_tokenizer

CATEGORIES = sorted({unicodedata.category(character) for character in EVERY_CHARACTER})


def assert_runs_alike(folder, step, text=EVERY_CHARACTER):
    """Compares and returns the first and last character of each word, which spares the model the rest."""
    ends = split(r"\A[\s\S]|[\s\S]\z", "Removed", invert=True)
    path = write_tokenizer(folder, pre_tokenizer=sequence("pretokenizers", step, ends))
    [ids] = probe.assert_encodes_alike(path, [text])
    assert ids
    return bytes(ids).decode()


def test_general_categories(tmp_path):
    runs = split("|".join(rf"\p{{{name}}}+" for name in CATEGORIES))
    run_ends = assert_runs_alike(tmp_path, runs)
    # The runs agree, so it remains to check what each is called.
    for name in [*CATEGORIES, *"LMNPSZC", "Letter"]:
        assert_runs_alike(tmp_path, split(rf"\p{{{name}}}", "Removed", invert=True), run_ends)


@pytest.mark.parametrize("regex", [r"\p{L}+", r"[^\s\p{L}\p{N}]+", r"\s+|\d+", r"\w+", r"[\w]+", r"\p{Han}+"])
def test_character_classes(tmp_path, regex):
    assert_runs_alike(tmp_path, split(regex))


@pytest.mark.parametrize("name", ["BertPreTokenizer", "WhitespaceSplit"])
def test_spaces_and_punctuation(tmp_path, name):
    assert_runs_alike(tmp_path, {"type": name})


def test_digits(tmp_path):
    assert_runs_alike(tmp_path, {"type": "Digits", "individual_digits": False})


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"] if samples.EXHAUSTIVE else ["NFC", "NFKD"])
def test_unicode_forms(tmp_path, form):
    # A combining mark swaps with the mark before it, and a base may compose with the one after it.
    text = "\u0307\u0345".join(EVERY_CHARACTER) + unicodedata.normalize("NFD", EVERY_CHARACTER[:0x20000])
    texts = [text[at : at + 30_000] for at in range(0, len(text), 30_000)]
    path = write_tokenizer(tmp_path, normalizer={"type": form})
    normalize = probe.load_reference(path).normalizer.normalize_str
    answers = probe.ask("encode", path, [text.encode() for text in texts])
    probe.assert_same(texts, [ids[::4].decode() for ids in answers], [normalize(text) for text in texts])


@pytest.mark.parametrize("flag", ["single_word", "lstrip", "rstrip"])
def test_neighbours_of_added_tokens(tmp_path, flag):
    neighbours = EVERY_CHARACTER
    if not samples.EXHAUSTIVE:
        neighbours = EVERY_CHARACTER[:0x3100] + assert_runs_alike(tmp_path, split(r"\w+"))
    path = write_tokenizer(tmp_path, added_tokens=[added("<w>", **{flag: True})])
    texts = [
        "".join(f"{c}<w>{c}" for c in neighbours[at : at + 500]) for at in range(0, len(neighbours), 500)
    ]
    probe.assert_encodes_alike(path, texts)
