"""The option `task`, which is checked against the table of tasks."""

import pytest

from tests.support.program import answers, run, the_error
from tests.support.tiny import make_rows, write_rows


def test_an_unknown_task_is_named_among_the_other_faults(tmp_path):
    config = tmp_path / "job.yaml"
    config.write_text("lora_r: many\ntask: ranking\nseed: some\n")
    first, task, last = (
        line for line in the_error(run("train", config=config)).splitlines() if ".yaml:" in line
    )
    assert f"{config}:1" in first
    assert f"{config}:2" in task
    assert '"ranking", but must be auto, causal_lm, classification, multi_label, regression, seq2seq' in task
    assert task.endswith("dpo, orpo, cpo, kto or reward.")
    assert f"{config}:3" in last


@pytest.mark.parametrize(
    ("spelling", "key"),
    [
        ({"task": "SEQ_CLS"}, "label"),
        ({"task": "CAUSAL_LM"}, "labels"),
        ({"lora_task_type": "CAUSAL_LM"}, "labels"),
    ],
    ids=str,
)
def test_pefts_names_for_tasks(spelling, key, tiny, tmp_path):
    """Left to themselves, these columns would give the other task."""
    rows = make_rows("classification", 8)
    if key == "label":
        rows = [{"text": row["text"], "target": row["label"]} for row in rows]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    lines = answers("preview", model_name_or_path=tiny.model, train_file=data, json=True, **spelling)
    assert [{"label", "labels"} & set(line) for line in lines] == [{key}] * 8
