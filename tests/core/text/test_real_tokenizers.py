"""Published tokenizers on published data sets."""

import json

import pytest

from tests.core.text import probe, samples
from tests.support.paths import REAL_INPUTS, needs_real_inputs

pytestmark = needs_real_inputs


def strings_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for item in value for text in strings_in(item)]
    return [value] if isinstance(value, str) else []


def every_real_text(step):
    texts = []
    for path in sorted(path for path in (REAL_INPUTS / "data").rglob("*") if path.is_file()):
        content = path.read_bytes().decode()
        lines = [line for line in content.split("\n") if line]
        rows = strings_in([json.loads(line) for line in lines]) if path.suffix == ".jsonl" else lines
        texts += rows[::step]
        if path.suffix == ".txt":
            texts.append(content if step == 1 else content[:10_000])
    assert texts
    return texts


@pytest.fixture(scope="module")
def real_texts():
    return every_real_text(1 if samples.EXHAUSTIVE else 7)


@pytest.mark.parametrize(
    "path", sorted(REAL_INPUTS.glob("models/*/tokenizer.json")), ids=lambda path: path.parent.name
)
def test_agrees_with_the_reference(path, real_texts, record_property):
    reference = probe.load_reference(path)
    tokens = [token.content for token in reference.get_added_tokens_decoder().values()]
    texts = real_texts + samples.random_texts(20_000 if samples.EXHAUSTIVE else 500, 0, sorted(tokens))
    if samples.EXHAUSTIVE:
        every = samples.EVERY_CHARACTER
        texts += ["a1".join(every[at : at + 200]) for at in range(0, len(every), 200)]
    rows = probe.assert_encodes_alike(path, texts, reference=reference)
    probe.assert_decodes_alike(path, rows, reference)
    record_property("compared", f"{len(texts)} texts, {sum(map(len, rows))} tokens")
