"""What is unsupported or malformed is refused with a message that names the file and the cause."""

import copy

import pytest

from tests.core.text import probe
from tests.core.text.pipelines import FAMILIES, TEMPLATE
from tests.core.text.samples import added, bpe, byte_level, metaspace, sequence, split, write_tokenizer

REJECTED = {
    '"WordLevel" is not supported': {"model": {"vocab": {"a": 0}}},
    '"unk_id" is 1': {"model": {"type": "Unigram", "vocab": [["a", 0.0]], "unk_id": 1}},
    "a token and its score": {"model": {"type": "Unigram", "vocab": [["a"]], "unk_id": 0}},
    "a token of the vocabulary": {
        "model": {"vocab": {"a": 0}, "max_input_chars_per_word": 9, "unk_token": "b"}
    },
    'Set "dropout" to null': {"model": bpe("a", dropout=0.1)},
    "end_of_word_suffix is not supported": {"model": bpe("a", end_of_word_suffix="</w>")},
    '"Nmt" is not supported': {"normalizer": sequence("normalizers", {"type": "Nmt"})},
    "is damaged": {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAA"}},
    '"Whitespace" is not supported': {"pre_tokenizer": {"type": "Whitespace"}},
    '"CTC" is not supported': {"decoder": {"type": "CTC"}},
    '"Novel" is not supported': {"post_processor": {"type": "Novel"}},
    "a second step that adds tokens": {"post_processor": sequence("processors", TEMPLATE, TEMPLATE)},
    "around one sequence A": {"post_processor": TEMPLATE | {"single": TEMPLATE["pair"]}},
    'no "model"': {"model": None},
    'needs "ab"': {"model": bpe("ab", ["a b"])},
    "must be two tokens": {"model": bpe("ab", ["a b a"])},
    'the id of "a" is -1': {"model": bpe("") | {"vocab": {"a": -1}}},
    'the id of "a" is 4294967296': {"model": bpe("") | {"vocab": {"a": 2**32}}},
    '"unk_token" "<unk>"': {"model": bpe("b", unk_token="<unk>")},
    "not a valid regular expression": {"pre_tokenizer": split("(a")},
    "Isolated": {"pre_tokenizer": split("a", "Apart")},
    "one character": {"pre_tokenizer": metaspace(replacement="")},
    '"add_prefix_space" is false': {
        "pre_tokenizer": metaspace(add_prefix_space=False, prepend_scheme="first")
    },
    "at most 100 steps": {"pre_tokenizer": sequence("pretokenizers", *[byte_level()] * 101)},
    'item 2 of "added_tokens"': {"added_tokens": [added("a"), added(7)]},
}


@pytest.mark.parametrize("cause", REJECTED)
def test_rejects_by_name(tmp_path, cause):
    path = write_tokenizer(tmp_path, **REJECTED[cause])
    with pytest.raises(probe.RejectedError) as error:
        probe.encode(path, ["a"])
    assert str(path) in str(error.value)
    assert cause in str(error.value)


def with_one_value_replaced(value, wrong):
    yield wrong
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for damaged_child in with_one_value_replaced(value[key], wrong):
                damaged = copy.copy(value)
                damaged[key] = damaged_child
                yield damaged


@pytest.mark.parametrize("wrong", [None, "", [[]]], ids=ascii)
@pytest.mark.parametrize("family", ["llama2", "bart"])
def test_damage_anywhere_is_rejected_or_harmless(tmp_path, family, wrong):
    stages = FAMILIES[family] | {"model": bpe(["a", "b", "ab", "ba"], ["a b", ["b", "a"]])}
    messages = []
    for damaged in list(with_one_value_replaced(stages, wrong))[1:]:
        try:
            probe.encode(write_tokenizer(tmp_path, **damaged), ["ab ba"])  # fails on a crash
        except probe.RejectedError as error:
            messages.append(str(error))
    assert messages
    assert all("tokenizer.json" in message for message in messages)


@pytest.mark.parametrize("text", [b"a\xf0", b"\x80", b"\xed\xa0\x80", b"\xc0\xaf"])
def test_rejects_text_that_is_not_utf8(tmp_path, text):
    with pytest.raises(probe.RejectedError, match="not valid UTF-8"):
        probe.ask("encode", write_tokenizer(tmp_path), [text])
