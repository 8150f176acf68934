"""BLEU and chrF against sacrebleu."""

import json
import random
import subprocess

import pytest
import sacrebleu

from tests.support.paths import built_program

WORDS = ["a", "A", "bc", "1", "22", "é", "日本", "it's", "&amp;", "&lt;", "<skipped>", "(", "_", "\\", "😀"]
GAPS = [" "] * 8 + ["", "", ".", ",", "..", "-", "-\n", "\n", "\t", "\u00a0", "\u2028", "\x1f"]


def test_random_corpora():
    chance = random.Random(0)

    def pair():
        words = [chance.choice(WORDS) + chance.choice(GAPS) for _ in range(chance.choice([0, 1, 3, 8, 30]))]
        kept = chance.random()
        return "".join(words), "".join(
            word if chance.random() < kept else chance.choice([*WORDS, ""]) for word in words
        )

    corpora = [[pair() for _ in range(chance.randint(1, 4))] for _ in range(500)]
    lines = "".join(json.dumps(corpus) + "\n" for corpus in corpora)
    result = subprocess.run(
        [built_program("translation_probe")],
        input=lines,
        capture_output=True,
        text=True,
        timeout=60,
        check=True,
    )
    for corpus, line in zip(corpora, result.stdout.splitlines(), strict=True):
        references, texts = zip(*corpus, strict=True)
        expected = [
            score(texts, [references]).score for score in (sacrebleu.corpus_bleu, sacrebleu.corpus_chrf)
        ]
        assert json.loads(line) == pytest.approx(expected, abs=1e-10), corpus
