"""Exports a trained adapter as GGUF in float16, and prints how llama.cpp's answers compare with ringtune's.

Usage: real_gguf.py ADAPTER TEXT.txt

It needs `deploy/setup.sh --llama`. The prompts are the text's first paragraphs.
"""

import json
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.program import ringtune

LLAMA_CPP = Path(sys.prefix) / "llama.cpp/bin"
PROMPTS, NEW_TOKENS, CONTEXT, WINDOWS = 5, 32, 256, 4


def llama_cpp(program: str, *words: object) -> subprocess.CompletedProcess[str]:
    command = [str(LLAMA_CPP / f"llama-{program}"), *map(str, words)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)


def compare(adapter: str, text: str, scratch: Path) -> None:
    from transformers import AutoTokenizer

    model = ringtune("merge", adapter=adapter, format="gguf", dtype="float16", output_dir=scratch / "gguf")[
        0
    ]["file"]
    ours = {"adapter": adapter, "load_in_4bit": False, "as_chat": False}
    rows, source = scratch / "rows.jsonl", scratch / "text.txt"
    source.write_text(text)
    ids = json.loads(llama_cpp("tokenize", "-m", model, "-f", source, "--ids", "--no-escape").stdout)
    rows.write_text(json.dumps({"text": text}))
    own_ids = ringtune("preview", **ours, train_file=rows, max_length=8192, json=True)[0]["input_ids"][:-1]
    print(f"{len(ids)} token ids are equal: {ids == own_ids}")

    paragraphs = [" ".join(words[:12]) for part in text.split("\n\n") if len(words := part.split()) > 40]
    same = 0
    for prompt in paragraphs[:PROMPTS]:
        flags = ["-n", NEW_TOKENS, "--temp", 0, "-no-cnv", "--no-display-prompt", "-c", CONTEXT]
        theirs = llama_cpp("completion", "-m", model, "-p", prompt, *flags).stdout.replace(
            "[end of text]", ""
        )
        (answer,) = ringtune("predict", **ours, prompt=prompt, max_new_tokens=NEW_TOKENS, json=True)
        same += answer["text"].strip() == theirs.strip()
    print(f"{same} of {len(paragraphs[:PROMPTS])} greedy texts are equal")

    # llama.cpp scores the second half of each window, after its first token.
    decode = AutoTokenizer.from_pretrained(adapter).decode
    windows = [ids[first : first + CONTEXT] for first in range(0, WINDOWS * CONTEXT, CONTEXT)]
    halves = [
        {"prompt": decode(ids[: CONTEXT // 2 + 1]), "completion": decode(ids[CONTEXT // 2 + 1 :])}
        for ids in windows
    ]
    rows.write_text("\n".join(map(json.dumps, halves)))
    loss = ringtune("eval", **ours, eval_file=rows, max_length=CONTEXT)[0]["eval_loss"]
    scored = llama_cpp(
        "perplexity", "-m", model, "-f", source, "-c", CONTEXT, "--chunks", WINDOWS, "--no-escape"
    )
    found = re.findall(r"PPL = ([\d.]+)", scored.stdout + scored.stderr)
    print(f"perplexity: llama.cpp {found[-1]}, ringtune {math.exp(loss):.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        compare(sys.argv[1], Path(sys.argv[2]).read_text()[:20_000].strip(), Path(folder))
