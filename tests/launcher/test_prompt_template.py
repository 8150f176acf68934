"""prompt_template makes a prompt of a table's columns, and the result remembers it."""

import csv
import json

import pytest

from tests.support.program import answers, run, the_error, train
from tests.support.tiny import write_rows

TEMPLATE = "{Context}\n{{Q}}: {the question}"
CHAT = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
    "{{ '[assistant]' if add_generation_prompt }}"
)
ROWS = [
    {"context": "ring {the question}", "the question": "tune", "answer": " rank"},
    {"context": "", "the question": "22", "answer": " node"},
]


def prompt_of(row):
    return TEMPLATE.format(**row, Context=row["context"])


@pytest.fixture
def table(tmp_path):
    with (tmp_path / "table.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ROWS[0])
        writer.writeheader()
        writer.writerows(ROWS)
    return tmp_path / "table.csv"


@pytest.mark.parametrize("as_chat", [False, True])
def test_it_fills_in_as_python_does_and_predict_needs_only_the_columns(as_chat, table, tiny, tmp_path):
    chat = {"as_chat": True, "chat_template": CHAT} if as_chat else {}
    job = {**tiny.options, **chat, "train_file": table, "prompt_template": TEMPLATE}
    filled = write_rows(
        tmp_path / "filled.jsonl", [{"prompt": prompt_of(row), "completion": row["answer"]} for row in ROWS]
    )
    by_hand = {**job, "train_file": filled, "prompt_template": None}
    assert answers("preview", **job, json=True) == answers("preview", **by_hand, json=True)

    out = tmp_path / "out"
    train(out, **job, max_steps=40, learning_rate=1e-2)
    asked = write_rows(tmp_path / "asked.jsonl", [row | {"answer": None} for row in ROWS])
    found = answers("predict", adapter=out, predict_file=asked, max_new_tokens=8)
    assert [answer["text"].strip() for answer in found] == ["rank", "node"]
    assert (
        answers("predict", adapter=out, predict_file=filled, prompt_column="prompt", max_new_tokens=8)
        == found
    )
    assert json.dumps(TEMPLATE) in (out / "README.md").read_text()


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{context} {query}", "table.csv:2: prompt_template has {query}"),
        ("{context", "lone { at character 1"),
        ("a} {context}", "lone } at character 2"),
        ("context", "names no column"),
    ],
)
def test_a_template_that_does_not_fit_is_refused(template, words, table, tiny):
    job = {**tiny.options, "train_file": table, "prompt_template": template}
    assert words in the_error(run("preview", **job))
