"""Runs the loading lines of each case in a JSON file, and prints what the loaded models answer.

It is a program, so that it can run under another version of transformers than the tests do.
"""

import json
import os
import sys
from pathlib import Path

import torch
import transformers


def answer(case):
    os.chdir(case["folder"])
    names = {}
    exec(case["lines"], names)
    model, tokenizer = names["model"].eval(), names["tokenizer"]
    texts = case["texts"]
    if case["task"] in ("classification", "regression"):
        # BART's tokenizer can pad, so it gets a batch.
        batches = [texts] if model.config.model_type == "bart" else [[text] for text in texts]
        logits = [
            model(**tokenizer(rows, padding=len(rows) > 1, return_tensors="pt")).logits for rows in batches
        ]
        if case["task"] == "regression":
            return torch.cat(logits).squeeze(1).tolist()
        scores = torch.cat(logits).softmax(1).tolist()
        return [{model.config.id2label[index]: value for index, value in enumerate(row)} for row in scores]
    if case["task"] == "seq2seq":
        found = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"), max_new_tokens=30)
        return tokenizer.batch_decode(found, skip_special_tokens=True)
    answers = []
    for text in texts:
        chat = [{"role": "user", "content": text}]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        found = model.generate(**inputs, max_new_tokens=30)
        answers.append(tokenizer.decode(found[0, inputs["input_ids"].shape[1] :]))
    return answers


if __name__ == "__main__":
    cases = json.loads(Path(sys.argv[1]).read_text())
    found = {"version": transformers.__version__}
    for name, case in cases.items():
        try:
            found[name] = answer(case)
        except Exception as error:  # the other cases still count
            found[name] = repr(error)
    print(json.dumps(found))
