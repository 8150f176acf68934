"""Preference data in its usual shapes gives TRL's tokens."""

import csv
import json

import pytest
from datasets import Dataset
from transformers import AutoTokenizer
from trl import DPOConfig, DPOTrainer

from tests.support import reference
from tests.support.program import answers, run, the_error, train
from tests.support.tiny import edit_json, make_tiny, write_rows

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
QUESTION, GOOD, BAD = "the ring of", "tune runs", "tune fits a node"


def turn(role, content):
    return {"role": role, "content": content}


ASKED, CHOSEN, REJECTED = [turn("user", QUESTION)], [turn("assistant", GOOD)], [turn("assistant", BAD)]
CHAT = {"prompt": ASKED, "chosen": CHOSEN, "rejected": REJECTED}
PLAIN = {"prompt": QUESTION, "chosen": " " + GOOD, "rejected": " " + BAD}
SYSTEM = [turn("system", "scale")]
LATER = [turn("user", "sum"), turn("assistant", "22")]
CHAT_SHAPES = [
    {"chosen": ASKED + CHOSEN, "rejected": ASKED + REJECTED},
    {"prompt": QUESTION, "chosen": ASKED + CHOSEN, "rejected": ASKED + REJECTED, "messages": ASKED + CHOSEN},
    {"messages": ASKED + CHOSEN, "chosen": ASKED + CHOSEN, "rejected": ASKED + REJECTED},
    {"prompt": ASKED, "chosen": GOOD, "rejected": BAD},
    {
        "conversations": [{"from": "human", "value": QUESTION}],
        "chosen": {"from": "gpt", "value": GOOD},
        "rejected": {"from": "gpt", "value": BAD},
    },
    {"input": {"messages": ASKED}, "preferred_output": CHOSEN, "non_preferred_output": REJECTED},
    {"messages": ASKED + CHOSEN, "rejected_response": BAD},
    {"Prompt": ASKED, "CHOSEN": CHOSEN, "Rejected": REJECTED},
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = make_tiny(tmp_path_factory.mktemp("chat")).model
    edit_json(folder / "tokenizer_config.json", chat_template=TEMPLATE)
    return folder


def files_of(folder, rows):
    """A file for each row, since the first row of a file decides its shape."""
    return [write_rows(folder / f"{index}.jsonl", [row]) for index, row in enumerate(rows)]


def preview(model, files, **options):
    return answers("preview", model_name_or_path=model, train_file=files, json=True, **options)


def as_in_trl(model, row, folder):
    (found,) = DPOTrainer(
        reference.load(model, None, False),
        args=DPOConfig(folder, use_cpu=True, bf16=False, report_to="none"),
        train_dataset=Dataset.from_list([row]),
        processing_class=AutoTokenizer.from_pretrained(model),
    ).train_dataset
    prompt = found["prompt_ids"]
    return {
        f"{side}_{part}": start + found[f"{side}_ids"]
        for side in ("chosen", "rejected")
        for part, start in (("ids", prompt), ("labels", [-100] * len(prompt)))
    }


def test_trls_shapes_give_trls_tokens(model, tmp_path):
    rows = [
        PLAIN,
        {"chosen": f"{QUESTION} loss", "rejected": f"{QUESTION} layer"},
        CHAT,
        {"prompt": SYSTEM + ASKED + CHOSEN + ASKED, "chosen": CHOSEN + LATER, "rejected": REJECTED},
    ]
    assert preview(model, files_of(tmp_path, rows)) == [as_in_trl(model, row, tmp_path) for row in rows]


def test_other_shapes_give_the_same_tokens(model, tmp_path):
    with (tmp_path / "table.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([CHAT.keys(), map(json.dumps, CHAT.values())])
    first, *others = preview(model, [*files_of(tmp_path, [CHAT, *CHAT_SHAPES]), tmp_path / "table.csv"])
    assert others == [first] * (len(CHAT_SHAPES) + 1)

    with_system = [{**CHAT, "prompt": SYSTEM + ASKED}] + [
        {"system": "scale", name: QUESTION, "chosen": GOOD, "rejected": BAD}
        for name in ("question", "instruction")
    ]
    first, *others = preview(model, files_of(tmp_path, with_system))
    assert others == [first] * 2


def test_single_answers_and_split_pairs(model, tmp_path):
    singles = [
        {"prompt": ASKED, "completion": CHOSEN, "label": True},
        {"messages": ASKED + REJECTED, "kto_tag": False},
    ]
    (pair,) = preview(model, files_of(tmp_path, [CHAT]))
    expected = [
        {"input_ids": pair[f"{side}_ids"], "labels": pair[f"{side}_labels"], "label": side == "chosen"}
        for side in ("chosen", "rejected")
    ]
    assert preview(model, files_of(tmp_path, [CHAT]), task="kto") == expected
    assert preview(model, files_of(tmp_path, singles), task="kto") == expected


@pytest.mark.parametrize(
    ("labels", "is_kto"), [([True, False], True), ([True, True], False), (["math", "code"], False)]
)
def test_only_a_bad_answer_shows_that_labels_are_verdicts(labels, is_kto, model, tmp_path):
    rows = [{"prompt": QUESTION, "completion": GOOD, "label": label} for label in labels]
    assert ("label" in preview(model, write_rows(tmp_path / "rows.jsonl", rows))[0]) == is_kto


def test_older_limits_and_the_preview(model, tmp_path):
    files = files_of(tmp_path, [PLAIN])
    (whole,) = preview(model, files)
    (cut,) = preview(model, files, max_prompt_length=2, max_completion_length=1)
    prompt = whole["chosen_labels"].count(-100)
    assert cut["rejected_ids"] == whole["rejected_ids"][prompt - 2 : prompt + 1]
    shown = run("preview", model_name_or_path=model, train_file=files).stdout
    assert f"chosen:\n<s>{QUESTION}⟦ {GOOD}</s>⟧\nrejected:\n<s>{QUESTION}⟦ {BAD}</s>⟧\n" in shown


def test_a_reward_model_drops_a_pair_that_it_would_cut(model, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [PLAIN, PLAIN | {"rejected": " ring" * 30}])
    assert len(preview(model, rows, task="reward", max_length=20)) == 1


def test_rows_with_one_prompt_are_held_out_together(model, tmp_path):
    rows = [PLAIN | {"prompt": f"ring {at // 5}", "chosen": " a" * (at + 1)} for at in range(10)]
    result = train(
        tmp_path / "out",
        model_name_or_path=model,
        train_file=write_rows(tmp_path / "rows.jsonl", rows),
        eval_split=0.1,
        max_steps=1,
    )
    assert result.evaluations[-1]["eval_rows"] == 5


@pytest.mark.parametrize(
    ("row", "task", "message"),
    [
        (PLAIN | {"rejected": " ring" * 3000}, "dpo", "but the model has only"),
        (PLAIN | {"rejected": None}, "dpo", '"rejected" is null, but must be a string'),
        (CHAT | {"rejected": []}, "dpo", "an answer has no turn of the assistant's"),
        ({**CHAT_SHAPES[0], "prompt": "layer"}, "dpo", 'its questions are not that in "prompt"'),
        (PLAIN | {"margin": "wide"}, "reward", '"margin" is "wide", but must be a number'),
        ({"prompt": QUESTION, "completion": GOOD, "label": "fair"}, "kto", "must be true for a good answer"),
    ],
)
def test_bad_rows(row, task, message, model, tmp_path):
    error = the_error(
        run("preview", model_name_or_path=model, train_file=files_of(tmp_path, [row]), task=task)
    )
    assert "0.jsonl:1" in error
    assert message in error


def test_a_pair_without_a_prompt_cannot_be_answered(model, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"chosen": GOOD, "rejected": BAD}])
    process = run("predict", model_name_or_path=model, task="dpo", predict_file=rows)
    assert f"{rows}:1: the row has answers, but no prompt" in the_error(process)
