"""eval --output_file"""

import csv
import json

import pytest

from tests.support.program import answers, run, the_error
from tests.support.running import with_faults
from tests.support.tiny import make_tiny


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A classifier's metrics hold objects and lists."""
    tiny = make_tiny(tmp_path_factory.mktemp("model"), task="classification")
    return {**tiny.options, "eval_file": tiny.data}


def test_the_file_has_what_would_be_printed(job, tmp_path):
    (printed,) = answers("eval", **job)
    for name in ("metrics.jsonl", "metrics.csv"):
        assert answers("eval", **job, output_file=tmp_path / name) == []
    with (tmp_path / "metrics.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    (line,) = (tmp_path / "metrics.jsonl").read_text().splitlines()
    for found in (json.loads(line), {name: json.loads(cell) for name, cell in row.items()}):
        assert found == printed | {"eval_runtime": found["eval_runtime"]}

    assert "exists already" in the_error(run("eval", **job, output_file=tmp_path / "metrics.jsonl"))
    assert (tmp_path / "metrics.jsonl").read_text() == line + "\n"


def test_the_name_in_a_jobs_file_is_left_to_predict(job, tmp_path):
    config = tmp_path / "job.yaml"
    config.write_text(json.dumps({"output_file": str(tmp_path / "answers.csv")}))
    assert answers("eval", config=config, **job)[0]["eval_rows"] == 13
    assert list(tmp_path.iterdir()) == [config]


def test_a_failed_write_is_an_error_under_mpirun(job, tmp_path):
    full = with_faults(STORAGE_FAULT="full unwritten")
    process = run("eval", **job, output_file=tmp_path / "unwritten.jsonl", ranks=2, env=full)
    assert "No space left" in the_error(process, status=1)
    assert list(tmp_path.iterdir()) == []
