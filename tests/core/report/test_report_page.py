"""report.html, in Chromium."""

import json
import math
import random
import re
import shutil
import signal
import subprocess
from collections import Counter

import pytest
from selenium import webdriver

from tests.support.paths import built_program
from tests.support.program import answers, run, the_error, train
from tests.support.running import start, wait_until, with_faults
from tests.support.tiny import make_rows, make_tiny, write_rows

LABELS = ["<script>document.title='x'</script>", '<img src=x onerror="alert(1)">', "a &amp; {b} </td>"]
CHARTS = ["loss", "learning_rate", "grad_norm", "tokens_per_second"]


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, width=1280):
        self.driver.set_window_size(width, 900)
        self.driver.get(path.as_uri())
        assert self.driver.get_log("browser") == []
        assert self.each("script, img, iframe, [src], link:not([href^='data:'])") == []
        assert self.each("html", "e.scrollWidth <= e.clientWidth") == [True]

    def each(self, selector, expression="e.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return self.driver.execute_script(script, selector)

    def table(self, name):
        return self.each(f"#{name} tr:has(td)", "[...e.cells].map(cell => cell.textContent)")

    def points(self, shape):
        return self.each(shape, "Array.from(e.points, point => [point.x, point.y])")[0]

    def assert_charts_are_whole(self):
        is_inside = """(({x, y, width, height}) => x >= 0 && y >= -5 && x + width <= 480 && y + height <= 212)
            (e.getBBox())"""
        assert set(self.each("svg", is_inside)) == {True}


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("Chromium is not installed: run deploy/setup.sh --browser")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # It looks up no name, and so reaches no other host.
    for flag in ("headless", "no-sandbox", "no-proxy-server", "host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "localhost,127.0.0.1")
        with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
            yield Browser(driver)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    tiny = make_tiny(folder, family="bart", task="classification")
    rows = [row | {"label": LABELS[at % 3]} for at, row in enumerate(make_rows("classification", 60))]
    data, out = write_rows(folder / "<b>rows.jsonl", rows), folder / "<i>out&amp;"
    job = {"model_name_or_path": tiny.model, "train_file": data, "max_length": 24}
    return job, out, train(out, **job, eval_file=data, eval_steps=5, max_steps=20, ranks=2)


@pytest.fixture(scope="module")
def two_runs(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_runs")
    data = write_rows(folder / "rows.jsonl", [{"prompt": "<b>ring", "completion": " tune the rank"}])
    job = {**tiny.options, "train_file": data, "eval_file": data, "max_steps": 40, "eval_steps": 10}
    rates = {folder / "<i>slow": 1e-4, folder / "fast": 1e-2}
    return job, {out: train(out, **job, learning_rate=rate) for out, rate in rates.items()}


def test_answers_before_and_after_and_both_losses(browser, two_runs):
    job, (_, out) = two_runs
    (before,) = answers("predict", **job, prompt="<b>ring", max_new_tokens=48, load_in_4bit=True, json=True)
    browser.open(out / "report.html", 500)
    ((prompt, first, last),) = browser.table("samples")
    assert (prompt, last) == ("<s><b>ring", " tune the rank")
    assert re.findall("[a-z]", re.sub(r"\\x..", "", first)) == re.findall("[a-z]", before["text"])
    assert [len(browser.points(f"#loss .c{curve} polyline")) for curve in (0, 1)] == [40, 4]


def test_runs_side_by_side(browser, two_runs, tmp_path):
    _, runs = two_runs
    page = tmp_path / "runs.html"
    answers("compare", runs=list(runs), output_file=page)
    browser.open(page, 500)
    browser.assert_charts_are_whole()
    assert browser.each("p .key") == [f"● {out}" for out in runs]
    slow, fast = (browser.points(f"#loss .c{curve} polyline") for curve in (0, 1))
    assert slow[0] == fast[0]
    assert slow[-1][1] < fast[-1][1], "a lower loss is drawn lower"
    assert {row[0] for row in browser.table("options")} == {"learning_rate", "output_dir"}
    losses = [f"{result.evaluations[-1]['eval_loss']:.5g}" for result in runs.values()]
    assert ["eval_loss", *losses] in browser.table("last_evaluation")
    assert "exists" in the_error(run("compare", runs=list(runs), output_file=page))
    assert "holds no run" in the_error(run("compare", runs=tmp_path, output_file=tmp_path / "other.html"))


@pytest.mark.parametrize("width", [1280, 500])
def test_twenty_steps_are_drawn_as_they_were_logged(width, browser, classifier):
    _, out, result = classifier
    browser.open(out / "report.html", width)
    assert browser.each("#status") == ["completed"]
    assert browser.each("meta[http-equiv=refresh]") == []
    assert browser.each("figure", "e.id") == [
        *CHARTS,
        "eval_loss",
        "eval_accuracy",
        "eval_macro_f1",
        "eval_matthews_correlation",
        "lengths",
    ]
    browser.assert_charts_are_whole()
    assert len(browser.points("#eval_loss polyline")) == 4

    # Each point is read off the axis, as a person would.
    ticks = browser.each("#loss text[text-anchor=end]", "+e.textContent")
    heights = browser.each("#loss .grid", "e.getBBox().y")
    scale = (ticks[-1] - ticks[0]) / (heights[-1] - heights[0])
    read = [ticks[0] + (y - heights[0]) * scale for _, y in browser.points("#loss polyline")]
    assert read == pytest.approx(result.column("loss"), abs=abs(scale) / 5)


def test_the_tables_and_their_markup(browser, classifier):
    job, out, result = classifier
    browser.open(out / "report.html")
    assert browser.each("h1") == [str(out)]
    assert browser.each("i, b:not(#status)") == []

    predicted = answers("predict", adapter=out, predict_file=job["train_file"])
    pairs = Counter((LABELS[at % 3], row["label"]) for at, row in enumerate(predicted))
    confusions = {pair: rows for pair, rows in pairs.items() if pair[0] != pair[1]}
    shown = {(label, guess): int(rows) for label, guess, rows in browser.table("confusions")}
    assert shown == confusions != {}
    assert list(shown.values()) == sorted(shown.values(), reverse=True)

    assert [row[0] for row in browser.table("ranks")] == ["0", "1"]
    totals = [rank["compute_seconds"] + rank["waiting_seconds"] for rank in result.summary["ranks"]]
    assert totals[0] == pytest.approx(totals[1])
    assert min(rank["compute_seconds"] for rank in result.summary["ranks"]) > 0
    assert {"base weights", "activations", "in all"} <= {row[0] for row in browser.table("memory")}

    lengths = Counter(len(row["input_ids"]) for row in answers("preview", **job, json=True))
    assert sorted(browser.each("#lengths rect")) == sorted(
        f"{n} to {n}: {rows}" for n, rows in lengths.items()
    )
    assert any(
        f"{job['train_file']}:" in text and "cut to the first 24" in text for text in browser.each("p")
    )


def test_a_hundred_thousand_steps(browser, classifier, tmp_path):
    steps, chance = 100_000, random.Random(0)
    line = classifier[2].metrics[0]
    losses = [2 * math.exp(-step / 20_000) + chance.random() / 4 for step in range(steps)]
    losses[70_000], losses[80_000] = 9, None
    lines = [line | {"step": at + 1, "loss": loss} for at, loss in enumerate(losses)]
    write_rows(tmp_path / "metrics.jsonl", lines)
    summary = classifier[2].summary | {"steps": steps, "total_steps": steps}
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    subprocess.run([built_program("report_probe"), "summary.json", "metrics.jsonl"], cwd=tmp_path, check=True)

    assert (tmp_path / "report.html").stat().st_size < 100_000
    browser.open(tmp_path / "report.html")
    browser.assert_charts_are_whole()
    assert "1 not finite" in browser.each("#loss figcaption")[0]
    line = browser.points("#loss polyline")
    spike_x, spike_y = min(browser.points("#loss polygon"), key=lambda point: point[1])
    assert (spike_x - line[0][0]) / (line[-1][0] - line[0][0]) == pytest.approx(0.7, abs=0.01)
    assert spike_y < min(y for _, y in line) - 100


def test_the_scores_of_label_sets_and_translations_are_drawn(classifier, tmp_path):
    names = ["eval_micro_f1", "eval_rougeLsum", "eval_bleu", "eval_chrf"]
    write_rows(
        tmp_path / "metrics.jsonl", [{"step": step, **dict.fromkeys(names, step / 20)} for step in (5, 10)]
    )
    (tmp_path / "summary.json").write_text(json.dumps(classifier[2].summary))
    subprocess.run([built_program("report_probe"), "summary.json", "metrics.jsonl"], cwd=tmp_path, check=True)
    assert re.findall(r'<figure id="(eval_\w+)"', (tmp_path / "report.html").read_text()) == names


def test_it_is_kept_current_through_a_stop_and_a_resume(browser, tiny, tmp_path):
    page, job = tmp_path / "report.html", {**tiny.options, "output_dir": tmp_path, "logging_steps": 1}
    with start(**job, max_steps=10**6, save_strategy="no") as running:
        wait_until(lambda: page.exists() and 'id="loss"' in page.read_text(), "a page with a loss")
        browser.open(page)
        assert browser.each("#status") == ["running"]
        assert len(browser.each("meta[http-equiv=refresh]")) == 1
        running.process.send_signal(signal.SIGTERM)
        assert running.finish().returncode == 75
    browser.open(page)
    assert browser.each("#status") == ["stopped"]

    steps = json.loads((tmp_path / "summary.json").read_text())["steps"] + 1
    assert run("train", **job, max_steps=steps, resume_from_checkpoint="auto").returncode == 0
    browser.open(page)
    assert browser.each("dd")[0] == f"{steps} of {steps}"
    line = browser.points("#loss polyline")
    assert line[-1][0] - line[0][0] > 360, "the curve lacks the steps before the stop"


def test_a_failure_is_shown(browser, tiny, tmp_path):
    assert run("train", **tiny.options, output_dir=tmp_path, learning_rate=1e30, max_steps=20).returncode == 1
    browser.open(tmp_path / "report.html")
    assert browser.each("#status") == ["failed"]
    assert "not finite" in browser.each(".error")[0]


def test_a_page_that_cannot_be_written_costs_one_warning(tiny, tmp_path):
    full = with_faults(STORAGE_FAULT=f"full {tmp_path}/report.html")
    assert train(tmp_path, **tiny.options, max_steps=2, env=full).log.count("goes on without its report") == 1
