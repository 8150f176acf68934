"""The model card's lines and the README's work as written, for every task, on transformers 4 and 5."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import ROOT
from tests.support.program import answers, train
from tests.support.tiny import edit_json, make_tiny, make_tokenizer, write_rows

VERSION_4 = Path(sys.prefix) / "transformers4"
# It is borrowed, and ends a turn with another token than the model's EOS.
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<s>{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
PAIRS = {"ring": "tune the rank", "loss of a step": "node"}
# name: family, task, use_peft
CASES = {
    "chat adapter": ("llama", "causal_lm", True),
    "chat model": ("llama", "causal_lm", False),
    "decoder classifier adapter": ("llama", "classification", True),
    "bart classifier adapter": ("bart", "classification", True),
    "bart classifier model": ("bart", "classification", False),
    "decoder regression adapter": ("llama", "regression", True),
    "bart regression adapter": ("bart", "regression", True),
    "bart regression model": ("bart", "regression", False),
    "seq2seq adapter": ("bart", "seq2seq", True),
    "seq2seq model": ("bart", "seq2seq", False),
}


def python_in(path):
    return re.search(r"```python\n(.*?)\n```\n", path.read_text(), re.DOTALL)[1]


def make_base(folder, family):
    """As the oldest published ones, it has no generation_config.json and names no tokenizer class."""
    tiny = make_tiny(folder, {"tie_word_embeddings": family == "bart"}, family=family)
    (tiny.model / "generation_config.json").unlink()
    (tiny.model / "tokenizer_config.json").write_text('{"model_max_length": 96}')
    if family == "bart":
        tokenizer = make_tokenizer(family)
        tokenizer.add_special_tokens(["<pad>", "<unk>", "<mask>"])
        tokenizer.save(str(tiny.model / "tokenizer.json"))
        edit_json(tiny.model / "config.json", pad_token_id=tokenizer.token_to_id("<pad>"))
    return tiny.model


def row_of(task, prompt, answer):
    if task == "causal_lm":
        return {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]}
    if task == "regression":
        return {"text": prompt, "score": len(answer) / 4}
    return (
        {"text": prompt, "label": answer}
        if task == "classification"
        else {"source": prompt, "target": answer}
    )


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    bases = {family: make_base(tmp_path_factory.mktemp(family), family) for family in ("llama", "bart")}
    found = {}
    for name, (family, task, use_peft) in CASES.items():
        folder = tmp_path_factory.mktemp("case")
        data = write_rows(folder / "rows.jsonl", [row_of(task, *pair) for pair in PAIRS.items()])
        job = {"model_name_or_path": bases[family], "train_file": data, "use_peft": use_peft}
        job |= {"chat_template": TEMPLATE} if task == "causal_lm" else {}
        job |= {"task": task} if task == "regression" else {}
        key = {"classification": "scores", "regression": "score"}.get(task)
        steps = 2 if key else 100
        train(folder / "out", **job, load_in_4bit=False, max_steps=steps, learning_rate=5e-3)
        expected = [answer + ("<s>" if task == "causal_lm" else "") for answer in PAIRS.values()]
        if key:
            weights = {"adapter" if use_peft else "model_name_or_path": folder / "out"}
            lines = answers("predict", **weights, predict_file=data)
            expected = [pytest.approx(line[key], abs=1e-4) for line in lines]
        case = {"folder": str(folder), "task": task, "texts": list(PAIRS)}
        found[name] = case | {"lines": python_in(folder / "out/README.md")}, expected
    case, expected = found["chat adapter"]
    found["README"] = case | {"lines": python_in(ROOT / "README.md")}, expected
    return found


@pytest.fixture(scope="module", params=["4", "5"])
def results(request, cases, tmp_path_factory):
    if request.param == "4" and not VERSION_4.is_dir():
        pytest.skip("no transformers 4: run deploy/setup.sh --test")
    path = tmp_path_factory.mktemp("cases") / "cases.json"
    path.write_text(json.dumps({name: case for name, (case, _) in cases.items()}))
    environment = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": str(VERSION_4) if request.param == "4" else "",
    }
    command = [sys.executable, Path(__file__).with_name("use_results.py"), path]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    found = json.loads(process.stdout.splitlines()[-1])
    assert found["version"].startswith(request.param + ".")
    return found


@pytest.mark.parametrize("name", [*CASES, "README"])
def test_the_loaded_model_answers_as_it_was_taught_and_stops(name, cases, results):
    assert results[name] == cases[name][1]
