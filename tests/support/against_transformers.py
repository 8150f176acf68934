"""What it takes for a tiny model to agree with transformers + peft + bitsandbytes, in float32."""

import re

from tests.support import agreement, reference
from tests.support.program import answers, read_adapter, train

# Without accumulation: for BART and for classifiers, Trainer sums its micro-batches' means.
TEN_STEPS = {
    "max_steps": 10,
    "per_device_train_batch_size": 4,
    "learning_rate": 2e-3,
    "warmup_steps": 2,
    "weight_decay": 0.1,
    "max_grad_norm": 0.4,
}
FIRST_STEP = {**agreement.SHOW_GRADIENTS, "shuffle": False, "global_batch_size": 4}


def assert_qlora_agrees(tiny, tmp_path, batch=4, **bits):
    steps = {**TEN_STEPS, "per_device_train_batch_size": batch}
    first_step = {**FIRST_STEP, "global_batch_size": batch}
    rows, saved = tiny.rows(), read_adapter(tiny.adapter)
    model = reference.load(tiny.model, tiny.adapter, task=tiny.task, **bits)
    # peft may save frozen tables too, and trained ones twice.
    start = {name: saved[name] for name in reference.trained(model)}
    logits_before = reference.logits(model, rows)

    def run(name, **options):
        result = train(tmp_path / name, **tiny.options, **options, **bits)
        assert result.adapter.keys() <= saved.keys()
        result.adapter = {name: result.adapter[name] for name in start}
        return result

    found = agreement.gradients(run("first", **first_step), start)
    gradient_error = agreement.assert_tensors_agree(
        found, reference.first_gradients(model, rows[:batch]), 1e-4
    )

    ours = run("out", **steps, shuffle=False)
    agreement.assert_same_result(
        ours, reference.train(model, rows, **steps), start, agreement.WITH_THE_REFERENCE
    )

    expected = reference.logits(model, rows)
    reloaded = reference.logits(reference.load(tiny.model, tmp_path / "out", task=tiny.task, **bits), rows)
    print("first gradients:", gradient_error, "logits:", agreement.relative_error(reloaded, expected))
    assert agreement.relative_error(reloaded, expected) < 1e-4
    assert agreement.relative_error(logits_before, expected) > 1e-2


def without_key_biases(tensors):
    """Softmax cancels them, so their gradient is rounding alone, which AdamW then blows up."""
    return {
        name: tensor
        for name, tensor in tensors.items()
        if not re.search(r"(coder\..*k_proj|\.key|k_lin)\.bias", name)
    }


def assert_full_fine_tuning_agrees(tiny, tmp_path, **changes):
    job = {**tiny.options, "adapter": None, "use_peft": False}
    steps = TEN_STEPS | changes
    rows = tiny.rows()
    model = reference.load(tiny.model, None, load_in_4bit=False, task=tiny.task)
    gradients = without_key_biases(reference.first_gradients(model, rows[:4]))
    start = {name: reference.trained(model)[name].detach().numpy().copy() for name in gradients}

    def as_transformers_reads(folder):
        return reference.load(folder, None, load_in_4bit=False, task=tiny.task)

    def run(name, **options):
        """Files may spell a weight otherwise, or hold it in pieces."""
        result = train(tmp_path / name, **job, **options)
        assert result.adapter.keys() == read_adapter(tiny.model).keys()
        weights = reference.trained(as_transformers_reads(tmp_path / name))
        result.adapter = {name: weights[name].detach().numpy() for name in start}
        return result

    agreement.assert_tensors_agree(agreement.gradients(run("first", **FIRST_STEP), start), gradients, 1e-4)

    ours = run("out", **steps, shuffle=False, max_shard_size="60KB")
    theirs = reference.train(model, rows, **steps)
    theirs.adapter = {name: theirs.adapter[name] for name in start}
    agreement.assert_same_result(ours, theirs, start, agreement.WITH_THE_REFERENCE)
    reloaded = as_transformers_reads(tmp_path / "out")
    assert agreement.relative_error(reference.logits(reloaded, rows), reference.logits(model, rows)) < 1e-4


def assert_merge_agrees(tiny, merged, expected, **options):
    """`expected` is the reference's base with the adapter."""
    answers("merge", **tiny.options | options, output_dir=merged, dtype="float32")
    found = reference.load(merged, None, load_in_4bit=False, task=tiny.task)
    rows = tiny.rows()
    assert agreement.relative_error(reference.logits(found, rows), reference.logits(expected, rows)) < 1e-5
    return found


def assert_generation_agrees(tiny, search):
    settings = {"max_new_tokens": 14, **search}
    found = answers(
        "predict",
        adapter=tiny.adapter,
        model_name_or_path=tiny.model,
        predict_file=tiny.data,
        per_device_eval_batch_size=4,
        micro_batch_tokens=20,
        **settings,
    )
    model = reference.load(tiny.model, tiny.adapter, load_in_4bit=False, task=tiny.task).eval()
    # Where LongRoPE's factors change, transformers drops its cache without reading the text again.
    settings["use_cache"] = model.config.model_type != "phi3"
    expected = reference.generate(
        model, tiny.tokenizer(), [row["prompt"] for row in tiny.records()], **settings
    )
    assert [line["text"] for line in found] == expected
    assert len(set(expected)) > 1
