"""A small tokenizer is trained for each family's pipeline, and must agree with the reference."""

import json
import random

import pytest

from tests.core.text import probe, samples
from tests.core.text.pipelines import FAMILIES, SPECIALS, TEMPLATE, train_tokenizer


@pytest.fixture(scope="module", params=FAMILIES)
def trained(request, tmp_path_factory):
    return train_tokenizer(tmp_path_factory.mktemp(request.param), FAMILIES[request.param])


@pytest.mark.parametrize("add_special_tokens", [True, False])
def test_encodes_and_decodes_like_the_reference(trained, add_special_tokens):
    tokens = [token["content"] for token in json.loads(trained.read_text())["added_tokens"]]
    texts = samples.random_texts(20_000 if samples.EXHAUSTIVE else 400, int(add_special_tokens), tokens)
    probe.assert_decodes_alike(trained, probe.assert_encodes_alike(trained, texts, add_special_tokens))


def test_frames_pairs_like_the_reference(trained):
    texts = [text.replace("\0", "") for text in samples.random_texts(40, 2, SPECIALS)]
    pairs = list(zip(texts, reversed(texts), strict=True))
    expected = [encoding.ids for encoding in probe.load_reference(trained).encode_batch(pairs)]
    probe.assert_same(pairs, probe.encode_pairs(trained, pairs), expected)


def test_a_pair_template_in_another_order_is_refused_only_for_pairs(tmp_path):
    path = samples.write_tokenizer(tmp_path, post_processor=TEMPLATE | {"pair": TEMPLATE["pair"][::-1]})
    probe.assert_encodes_alike(path, ["a"])
    with pytest.raises(probe.RejectedError, match="not sequence A and then B"):
        probe.encode_pairs(path, [("a", "b")])


def test_decodes_broken_characters_and_unknown_ids_like_the_reference(trained):
    rng = random.Random(0)
    limit = probe.load_reference(trained).get_vocab_size() + 5
    probe.assert_decodes_alike(trained, [rng.choices(range(limit), k=rng.randrange(12)) for _ in range(2000)])
