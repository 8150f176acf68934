"""JSON arrays, gzip, Parquet and Spark's folders give the rows that JSON Lines gives."""

import datetime
import decimal
import gzip
import json
import random
import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.paths import built_program

ROWS = [{"text": text} for text in ["one “two” café", 'three\r\n"four" }]\\', "five €"]]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
ARRAY = json.dumps(ROWS, indent=2, ensure_ascii=False)


def save(workbench, content, name="data.json"):
    workbench.save(content, name)


def ids_of(workbench, rows):
    return [workbench.encode(row["text"] + "</s>") for row in rows]


def kept(workbench, columns):
    data = workbench.prepare("--task", "causal_lm", "--keep_columns", *columns, purpose="predict")
    return [json.loads(row) for row in data.carried]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.json", json.dumps(ROWS)),
        ("data.json", ARRAY.replace("\n", "\r\n")),
        ("data.txt", "\ufeff\n" + ARRAY),
        ("data.json", ARRAY.replace("}\n]", "},\n]")),
        ("data.json", "\n".join(json.dumps(row, indent=2) for row in ROWS)),
        ("data.json.gz", gzip.compress(ARRAY.encode("utf-8-sig"))),
        ("data.jsonl.GZ", gzip.compress(LINES.encode()) + bytes(512)),
        ("data.jsonl", gzip.compress(LINES.encode()[:15]) + gzip.compress(LINES.encode()[15:])),
        ("data.jsonl.gz", LINES),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_forms_of_json(workbench, name, content):
    save(workbench, content, name)
    data = workbench.prepare()
    assert (data.ids, data.warnings) == (ids_of(workbench, ROWS), [])


def test_gzipped_tables_and_text(workbench):
    save(workbench, gzip.compress(b'text;label\n"one\ntwo";a\n' + b"three;b\n" * 30_000), "data.csv.gz")
    data = workbench.prepare()
    assert (data.ids[0], len(data.ids)) == (workbench.encode("one\ntwo"), 30_001)
    save(workbench, gzip.compress(b"one\r\ntwo"), "data.txt.gz")
    assert workbench.prepare().ids == [workbench.encode("one\ntwo\n</s>")]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda packed: packed[:-5], "cut off"),
        (lambda packed: packed[:-8] + bytes(8), "damaged"),
        (lambda packed: packed + LINES.encode(), "damaged"),
        (gzip.compress, "gzipped twice"),
    ],
)
def test_a_damaged_gzip_file_is_refused(workbench, damage, message):
    save(workbench, damage(gzip.compress(LINES.encode())), "data.jsonl.gz")
    assert message in workbench.refusal()


def random_value(rng, depth=0):
    kind = rng.randrange(6 if depth < 3 else 4)
    if kind == 4:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    if kind == 5:
        return {random_text(rng): random_value(rng, depth + 1) for _ in range(rng.randrange(3))}
    return [None, rng.random() < 0.5, rng.choice([-7, 2**63, 1.5e-9]), random_text(rng)][kind]


def random_text(rng):
    return "".join(rng.choices('a ,:"\\{}[]\n\0é日😀', k=rng.randrange(9)))


@pytest.mark.parametrize("form", ["lines", "one_line", "indented"])
def test_random_json_comes_back_as_written(workbench, form):
    rng = random.Random(0)
    rows = [{"prompt": "日" * rng.randrange(200), "value": random_value(rng)} for _ in range(1500)]
    if form == "lines":
        workbench.write(*rows)
    else:
        save(workbench, json.dumps(rows, ensure_ascii=False, indent=1 if form == "indented" else None))
    assert kept(workbench, ["prompt", "value"]) == rows


def test_a_mutated_array_is_read_as_python_reads_it_or_refused(workbench):
    rng = random.Random(0)
    accepted = 0
    for _ in range(60):
        at = rng.randrange(len(ARRAY))
        text = ARRAY[:at] + rng.choice(['"', "\\", "{", "}", "[", "]", "", "x"]) + ARRAY[at + 1 :]
        save(workbench, text)
        process = workbench.start()
        output, _ = process.communicate()
        assert process.returncode in (0, 2)
        if process.returncode != 0:
            continue
        try:
            rows = json.loads(text)
        except json.JSONDecodeError:  # a missing comma between rows is let pass
            rows = ROWS
        ids = [json.loads(line)["sequences"][0]["ids"] for line in output.splitlines()[1:]]
        assert len(ids) == len(ROWS), text
        assert ids == ids_of(workbench, rows), text
        accepted += 1
    assert accepted > 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"text": "a"},\n{"text": "b"}', ":2: the file is cut off"),
        ('[{"text": "a"},\n{"text": ["b"\n', ":2: the row that starts here is never closed"),
        ('[{"text": "a"},\n{"text": "b}\n]', ":2: a string is not closed"),
        ('[{"text": "a"}]\n[{"text": "b"}]', ":2: more follows the end"),
        ('[{"text": "a"}, "b", {"text": "c"}]', ":1 (row 2): the row is not a JSON object"),
        ('[{"text": "a"},\n{"text" "b"}]', ":2: the row that starts here is not valid JSON"),
        ('[{"a": ' + "[" * 101 + "]" * 101 + "}]", "more than 100 levels"),
        (" [ ] ", "there are no rows"),
    ],
    ids=range(8),
)
def test_a_faulty_array_is_placed(workbench, content, message):
    save(workbench, content)
    assert message in workbench.refusal()


def test_the_limit_is_on_a_row_of_an_array_and_not_on_its_line(workbench):
    row = b'{"text": "one", "unused": "' + b"a" * 2**22 + b'"}'
    save(workbench, gzip.compress(b"[" + b",".join([row] * 17) + b"]", 1))
    assert len(workbench.prepare().ids) == 17
    save(workbench, gzip.compress(b'[{"text": "' + b"a" * 2**26, 1))
    assert "longer than 64" in workbench.refusal()


def save_parquet(workbench, table, **settings):
    workbench.data = workbench.folder / "data.parquet"
    pq.write_table(table, workbench.data, **settings)


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd"])
def test_parquet_of_several_row_groups(workbench, compression):
    rows = ROWS * 100
    save_parquet(workbench, pa.Table.from_pylist(rows), compression=compression, row_group_size=70)
    data = workbench.prepare()
    assert data.ids == ids_of(workbench, rows)
    assert "Parquet, text (column text): 300 rows" in data.description


def test_parquet_values_arrive_as_json(workbench):
    turns = [{"role": "user", "content": 'é"\n\0'}, {"role": "assistant", "content": None}]
    columns = {
        "prompt": (pa.array(["one", "two"], pa.large_string()), ["one", "two"]),
        "turns": (pa.array([turns, []]), [turns, []]),
        "nested": (pa.array([[[1], []], None], pa.large_list(pa.list_(pa.int8()))), [[[1], []], None]),
        "pair": (pa.array([[1, 2], [3, 4]], pa.list_(pa.uint64(), 2)), [[1, 2], [3, 4]]),
        "map": (pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int64())), [{"a": 1}, {}]),
        "coded": (pa.array(["b", "a"]).dictionary_encode(), ["b", "a"]),
        "view": (pa.array(["b", "a" * 20], pa.string_view()), ["b", "a" * 20]),
        "binary": (pa.array([b"text", b"\xff\xd8"]), ["text", {"bytes": 2}]),
        "float": (pa.array([1e-7, float("nan")]), [1e-7, None]),
        "truth": (pa.array([True, False]), [True, False]),
        "decimal": (pa.array([decimal.Decimal("1.50"), None]), [1.5, None]),
        "date": (pa.array([datetime.date(2020, 1, 2), None]), ["2020-01-02", None]),
        "nothing": (pa.nulls(2), [None, None]),
    }
    save_parquet(workbench, pa.table({name: array for name, (array, _) in columns.items()}))
    rows = kept(workbench, columns)
    for name, (_, expected) in columns.items():
        assert [row[name] for row in rows] == expected


def test_faults_in_parquet(workbench):
    save_parquet(workbench, pa.table({"text": ["one", None]}))
    assert 'data.parquet:2: "text" is null' in workbench.refusal()
    whole = workbench.data.read_bytes()
    for content in (whole[:-9], b"", whole[:4] + bytes(30) + whole[34:]):
        workbench.data.write_bytes(content)
        assert "cannot be read as Parquet" in workbench.refusal()


def test_arrow_is_an_extra(workbench):
    assert b"arrow" not in subprocess.check_output(["ldd", built_program("data_probe")])
    save_parquet(workbench, pa.Table.from_pylist(ROWS))
    alone = shutil.copy(built_program("data_probe"), workbench.model)
    command = [alone, workbench.model, "0", "99", "1", "--train_file", workbench.data]
    run = subprocess.run(command, capture_output=True, text=True, env=workbench.environment)
    assert run.returncode == 2
    assert "the Parquet extra is not installed" in run.stderr


def test_a_folder_as_spark_writes_it(workbench):
    folder = workbench.folder / "table"
    table = pa.table({"text": ["one", "two", "three"], "day": [1, 1, 2], "label": ["a/b", "c", "a/b"]})
    pq.write_to_dataset(table, folder, ["day", "label"], basename_template="part-{i}.snappy.parquet")
    pq.write_table(table.slice(0, 0), folder / "a-part-with-no-rows.parquet")
    (folder / "_temporary").mkdir()
    for other in ["_SUCCESS", "._SUCCESS.crc", "_committed_1", "day=1/label=c/.part-0.snappy.parquet.crc"]:
        (folder / other).write_text("not data")
    for given in (folder, folder / "*"):
        data = workbench.prepare(files=[given])
        assert data.ids == [workbench.encode(text) for text in ["one", "two", "three"]]
        assert (data.names, data.warnings) == (["a/b", "c", "a/b"], [])

    (folder / "day=1/label=c").rename(folder / "day=1/label=d")
    assert workbench.prepare(files=[folder]).names == ["a/b", "d", "a/b"]
    (folder / "day=1/label=d").rename(folder / "day=1/label=__HIVE_DEFAULT_PARTITION__")
    assert "is null" in workbench.refusal(files=[folder])

    (folder / "_delta_log").mkdir()
    for given in (folder, folder / "day=2", folder / "*/*/*.parquet"):
        assert "Export it with Spark to Parquet first" in workbench.refusal(files=[given])
