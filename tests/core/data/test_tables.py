"""CSV and TSV files as people save them, against Python's csv module."""

import csv
import io
import json
import random

import pytest
from transformers import AutoTokenizer

from tests.support.paths import REAL_INPUTS, needs_real_inputs

ROWS = [
    ["one, two; café", "a"],
    ['"three" said\n\nfour', "007"],
    ["null", "NA"],
    [" 1.50 ", "a"],
    ["tab\there €", "b c"],
]
BY_POSITION = ["--text_column", "0", "--label_column", "1"]


def table(rows=ROWS, header=("text", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


def save(workbench, content, name="data.csv"):
    workbench.save(content, name)


def assert_reads(workbench, rows, *options):
    data = workbench.prepare(*options)
    assert data.ids == [workbench.encode(text) for text, _ in rows]
    assert data.names == [label for _, label in rows]
    return data


SAVED = {
    "plain.csv": table(),
    "bom_crlf.CSV": table().replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs.txt": table(delimiter="\t", lineterminator="\r\n"),
    "semicolons.csv": table(delimiter=";"),
    "stated_delimiter.csv": "sep=;\n" + table(delimiter=";"),
    "pipes.csv": table(delimiter="|"),
    "tabs.csv": table(delimiter="\t"),
    "tabs.tsv": table(delimiter="\t"),
    "commas.tsv": table(),
    "all_quoted.csv": table(quoting=csv.QUOTE_ALL),
    "no_final_newline.csv": table().rstrip(),
    "blank_rows.csv": "\n,\n" + table([ROWS[0], [], ["", ""], *ROWS[1:], [" "]]),
    "header_in_capitals.csv": table(header=["Text ", "LABEL"]),
    "trailing_delimiters.csv": table([[*row, ""] for row in ROWS]),
    "pandas_index.csv": table([[index, *row] for index, row in enumerate(ROWS)], ["", "text", "label"]),
    "json_lines.csv": "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_saved_forms_give_the_same_rows(workbench, name):
    save(workbench, SAVED[name], name)
    data = assert_reads(workbench, ROWS)
    assert data.warnings == []
    assert ("3 blank rows skipped" in data.description) == (name == "blank_rows.csv")


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (table([*ROWS, ["Total", 5]]), "data.csv:9: skipped 1 row of totals"),
        (
            "Our reviews,\n# by us, today\n\n" + table(),
            "data.csv:4: skipped 2 lines above this header",
        ),
        (table(ROWS[:1]) + table(ROWS[1:]), "data.csv:3: skipped a repeat of the header (1 row)"),
    ],
)
def test_what_is_skipped_is_said(workbench, content, warning):
    save(workbench, content)
    (only,) = assert_reads(workbench, ROWS).warnings
    assert warning in only


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("header", [None, ["sentence", "category"], [0, 1]])
def test_columns_by_position(workbench, delimiter, header):
    save(workbench, table(header=header, delimiter=delimiter))
    data = assert_reads(workbench, ROWS, *BY_POSITION)
    assert ("no header" in data.description, data.warnings) == (header is None, [])


def test_a_header_is_neither_invented_nor_silently_trained_on(workbench):
    rows = [["one", "question"], ["two", "comment"], ["three", "question"]]
    save(workbench, table(rows, None))
    assert_reads(workbench, rows, *BY_POSITION)
    assert "counted from 0" in workbench.refusal("--task", "classification")
    assert "counted from 0" in workbench.refusal("--text_column", "1", "--label_column", "2")
    save(workbench, table(rows, ["Body", "Kind"], delimiter=";"))
    assert_reads(workbench, rows, "--text_column", "body", "--label_column", "KIND")
    assert_reads(workbench, rows, "--text_column", "body", "--label_column", "1")
    assert 'first line has the label "Kind"' in workbench.prepare(*BY_POSITION).warnings[0]


@pytest.mark.parametrize("delimiter", ",\t")
def test_random_fields_come_back_as_written(workbench, delimiter):
    rng = random.Random(0)
    rows = [["".join(rng.choices("a ,;\t\"\n\\'#é\x85", k=rng.randrange(8))) + "a", "x"] for _ in range(500)]
    save(workbench, table(rows, delimiter=delimiter))
    assert_reads(workbench, rows)


@pytest.mark.parametrize(
    "texts",
    [['"one', "null", "two"], ['"one" two', '"three"', "four\x85"], ['"one', "two", 'three"', "four"]],
)
def test_a_tsv_without_quoting_loses_no_row(workbench, texts):
    rows = [[text, "1"] for text in texts]
    save(workbench, "".join("\t".join(row) + "\n" for row in rows), "data.tsv")
    assert "quotes read as text" in assert_reads(workbench, rows, *BY_POSITION).description


def test_lines_that_quotes_join_in_a_csv_are_flagged(workbench):
    save(workbench, 'text,label\n"one,1\ntwo",2\nthree,1\n')
    data = assert_reads(workbench, [["one,1\ntwo", "2"], ["three", "1"]])
    assert "data.csv:2: quotes join lines that could each be a row" in data.warnings[0]
    assert "1 row of several lines" in data.description


def test_one_broken_quote_does_not_turn_a_csvs_other_quotes_into_text(workbench):
    save(workbench, 'text,label\n"one",a\n"two" three,b\n')
    assert "data.csv:3: a field opens with a quote" in workbench.refusal()


@pytest.mark.parametrize(
    ("rows", "skipped"),
    [
        ("id,text,label 1,a,x 2,b,y Total,2,2", 1),
        ("id,text,label 1,a,x Subtotal:,,1 2,b,y TOTAL,,2", 2),
        ("text,label a,1 b,1 c,0 d,1 Sum,3", 1),
        ("text,label a,1 b,0 Total,1", 0),
        ("text,label a,x Total,7 b,y", 0),
    ],
)
def test_rows_of_totals_are_told_from_texts(workbench, rows, skipped):
    save(workbench, rows.replace(" ", "\n"))
    assert len(workbench.prepare().ids) == rows.count(" ") - skipped


def test_a_header_among_numbered_labels_is_refused(workbench):
    save(workbench, "Body,Kind\none,0\ntwo,1\n")
    assert "data.csv:1: only the first line has the label" in workbench.refusal(*BY_POSITION)
    assert len(workbench.prepare(*BY_POSITION, "--labels", "Kind", "0", "1").ids) == 3


@pytest.mark.parametrize("name", ["data.csv", "data.txt"])
def test_a_markdown_fence_is_named(workbench, name):
    save(workbench, f"```csv\n{table()}```\n", name)
    assert "starts with a Markdown fence" in workbench.refusal()
    save(workbench, "```python\nprint()\n```\n", "prose.txt")
    assert "plain text" in workbench.prepare().description


def test_a_single_column_keeps_its_commas_and_empty_texts(workbench):
    save(workbench, 'text\none, two\n\n""\n"three, four"\n')
    data = workbench.prepare("--task", "classification", "--keep_columns", "text", purpose="predict")
    assert [json.loads(row)["input_text"] for row in data.carried] == ["one, two", "", "three, four"]


def test_labels_that_spell_integers(workbench):
    save(workbench, "text, label\none, 2.0\ntwo, 2 \nthree, [spam]\nfour, 1e3\nfive, 1.2.3\n")
    assert workbench.prepare().names == ["2", "2", "[spam]", "1e3", "1.2.3"]
    save(workbench, 'text,label\none,"1,0"\ntwo,"1,000"\n')
    assert workbench.prepare().names == ["1", "1,000"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("one, two,a", "the row has 3 fields, but the header has 2"),
        ("one", "the row has 1 field, but"),
        ('"one,a', "never closed"),
        ('"one \\"two\\", three",a', "goes on after the closing one"),
        ("one,", "is empty"),
        ("one,0.5", "fractional"),
        ('one,"0,5"', "fractional"),
        ('one,"4,27"', "several labels"),
        ("one,['a']", "is a list"),
        pytest.param("a," * 10_001, "more than 10000 fields", id="wide"),
    ],
)
def test_a_faulty_row_is_named(workbench, line, message):
    save(workbench, f'text,label\n"one\ntwo",a\n{line}\nthree,b\n')
    refusal = workbench.refusal()
    assert "data.csv:4: " in refusal
    assert message in refusal


@needs_real_inputs
@pytest.mark.parametrize("model", ["bart-large-cnn", "phi-2"])
@pytest.mark.parametrize(
    ("name", "count", "dialect", "options"),
    [
        ("cls_banking77_train.csv", 10003, {}, []),
        ("cls_banking77_test.csv", 3080, {}, []),
        ("cls_uci_imdb_labelled.tsv", 1000, {"delimiter": "\t", "quoting": csv.QUOTE_NONE}, BY_POSITION),
        ("pair_cad_nli_dev.tsv", 1000, {"delimiter": "\t"}, []),
    ],
)
def test_published_tables(workbench, model, name, count, dialect, options):
    workbench.model = REAL_INPUTS / "models" / model
    path = REAL_INPUTS / "data" / name
    with path.open(encoding="utf-8") as file:
        *texts, labels = map(
            list, zip(*list(csv.reader(file, **dialect))[0 if options else 1 :], strict=True)
        )
    data = workbench.prepare(*options, files=[path])
    assert (len(data.ids), data.warnings) == (count, [])
    assert data.names == labels
    assert data.ids == AutoTokenizer.from_pretrained(workbench.model)(*texts).input_ids
