"""Rows on which a new regression head starts exactly right, or exactly the wrong way round."""

from tests.support.program import answers, train
from tests.support.tiny import write_rows


def rows_for_new_head(tiny, folder):
    """A job that learns next to nothing, the head that it draws, and a file for each sign of its answers."""
    job = {**tiny.options, "keep_head": False, "learning_rate": 1e-12, "max_steps": 2}
    # Equal numbers correlate with nothing, so this head stays as it was drawn.
    alike = write_rows(folder / "alike.jsonl", [row | {"score": 0} for row in tiny.records()])
    drawn = head_of(train(folder / "drawn", **job | {"train_file": alike}))
    lines = answers("predict", adapter=folder / "drawn", predict_file=tiny.data)
    files = {}
    for sign in (1, -1):
        rows = [
            row | {"score": sign * line["score"]} for row, line in zip(tiny.records(), lines, strict=True)
        ]
        files[sign] = write_rows(folder / f"sign{sign}.jsonl", rows)
    return job, drawn, files


def head_of(result):
    (head,) = (tensor for name, tensor in result.adapter.items() if name.endswith("score.weight"))
    return head
