"""DPO and its relatives against TRL's trainers, and the same result however they are run."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from peft import LoraConfig

from tests.support import agreement, reference, trl_reference
from tests.support.against_transformers import TEN_STEPS
from tests.support.program import answers, read_adapter, run, the_error, train
from tests.support.simulated import on_gpu
from tests.support.tiny import make_tiny, with_preferences

TASKS = ["dpo", "orpo", "cpo", "kto", "reward"]
FIRST_STEP = {**agreement.SHOW_GRADIENTS, "per_device_train_batch_size": 4}
FOUR_STEPS = {**TEN_STEPS, "max_steps": 4, "warmup_steps": 0, "learning_rate": 4e-3}
OPTIONS = {"kto": {"undesirable_weight": 1.7}, "reward": {"center_rewards_coefficient": 0.1}}
NOT_COMPARED = {
    "epoch",
    "step",
    "num_tokens",
    "loss",
    "grad_norm",
    "runtime",
    "samples_per_second",
    "steps_per_second",
}


@pytest.fixture(scope="module")
def jobs(tiny, tmp_path_factory):
    scorer = make_tiny(tmp_path_factory.mktemp("scorer"), task="regression")
    return {task: with_preferences(scorer if task == "reward" else tiny, task) for task in TASKS}


def load(job, adapter=True, in_4_bits=False):
    return reference.load(job.model, job.adapter if adapter else None, in_4_bits, task=job.task)


def assert_same_figures(found, expected, task):
    names = {name for name in expected if name.removeprefix("eval_") not in NOT_COMPARED}
    # For these, TRL takes the mean logit over the prompt and the padding too.
    if task in ("orpo", "cpo"):
        names = {name for name in names if "logits/" not in name}
    assert len(names) >= 5
    assert {name: found[name] for name in names} == pytest.approx(
        {name: expected[name] for name in names}, rel=2e-3, abs=2e-4
    )


def assert_agrees(job, folder, settings, in_4_bits=False):
    ours = train(folder, **job.options, **settings, shuffle=False, load_in_4bit=in_4_bits)
    theirs = trl_reference.train(job, load(job, in_4_bits=in_4_bits), **settings)
    agreement.assert_same_result(ours, theirs, read_adapter(job.adapter), agreement.WITH_THE_REFERENCE)
    return ours, theirs


@pytest.mark.parametrize("task", TASKS)
def test_from_an_adapter_as_in_trl(task, jobs, tmp_path):
    job, options = jobs[task], OPTIONS.get(task, {})
    assert_agrees(job, tmp_path / "gradients", FIRST_STEP | options)
    ours, theirs = assert_agrees(job, tmp_path / "out", TEN_STEPS | options, in_4_bits=task == "dpo")
    # Until the first update, the model is its reference and rounding decides which answer leads.
    for found, expected in zip(ours.metrics[2:], theirs.metrics[2:], strict=True):
        assert_same_figures(found, expected, task)


@pytest.mark.parametrize("task", TASKS)
def test_from_a_new_adapter_and_evaluation_as_in_trl(task, jobs, tmp_path):
    job = jobs[task]
    settings = {**FOUR_STEPS, **OPTIONS.get(task, {})} | ({} if task == "reward" else {"beta": 0.3})
    # TRL pairs KTO's evaluation rows within training's batches, so both take all rows at once.
    settings["per_device_train_batch_size"] = 12
    options = {**job.options, "adapter": None, "load_in_4bit": False, "shuffle": False}
    start = train(tmp_path / "start", **options, max_steps=1, learning_rate=1e-30).adapter
    ours = train(tmp_path / "out", **options, **settings, eval_file=job.data, eval_strategy="no")
    lora = LoraConfig(
        r=16,
        lora_alpha=32,
        target_modules="all-linear",
        task_type="SEQ_CLS" if task == "reward" else "CAUSAL_LM",
    )
    theirs = trl_reference.train(
        job, load(job, adapter=False), start, evaluates=True, peft_config=lora, **settings
    )

    agreement.assert_same_result(ours, theirs, start, agreement.WITH_THE_REFERENCE)
    if task == "dpo":
        assert ours.metrics[0]["loss"] == pytest.approx(math.log(2), rel=1e-6)
    # The result knows its task and its loss.
    (later,) = answers("eval", adapter=tmp_path / "out", eval_file=job.data)
    for found in (ours.evaluations[-1], later):
        assert found["eval_loss"] == pytest.approx(theirs.evaluations[0]["eval_loss"], rel=1e-3)
        assert_same_figures(found, theirs.evaluations[0], task)


SMOOTHED = ["robust", "exo_pair", "udpo"]
OF_MARGINS = ["sigmoid", "sigmoid_norm", "hinge", "ipo", "discopop"]
OF_RATIOS = ["nca_pair", "bco_pair", "sppo_hard", "apo_zero", "apo_down", "sft"]
VARIANTS = {
    "all losses": (
        "dpo",
        {
            "loss_type": OF_MARGINS + OF_RATIOS,
            "beta": 0.4,
            "discopop_tau": 0.3,
            "loss_weights": [1, 5, 2, 0.5, 0.7, 1.1, 1.2, 0.1, 1.4, 1.5, 0.2],
        },
    ),
    "smoothed": (
        "dpo",
        {"loss_type": SMOOTHED, "label_smoothing": 0.2, "f_divergence_type": "js_divergence"},
    ),
    "forward kl": (
        "dpo",
        {"f_divergence_type": "forward_kl", "ld_alpha": 0.3, "loss_type": ["sigmoid", "sft"]},
    ),
    "weighted": (
        "dpo",
        {"f_divergence_type": "alpha_divergence", "use_weighting": True, "adam_epsilon": 1e-14},
    ),
    "cut": ("dpo", {"max_length": 24}),
    "simpo": ("cpo", {"loss_type": "simpo", "beta": 2.0, "label_smoothing": 0.1, "cpo_alpha": 0.3}),
    "alphapo": ("cpo", {"loss_type": "alphapo", "alpha": 0.2}),
    "cpo hinge": ("cpo", {"loss_type": "hinge", "beta": 0.5}),
    "cpo ipo": ("cpo", {"loss_type": "ipo"}),
    "unpaired apo": ("kto", {"loss_type": "apo_zero_unpaired", "desirable_weight": 0.5}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_losses_as_in_trl(variant, jobs, tmp_path):
    task, options = VARIANTS[variant]
    assert_agrees(jobs[task], tmp_path, FOUR_STEPS | options)


def test_cpos_hinge_has_trls_gradients_at_the_default_beta(jobs, tmp_path):
    """One gradient here nearly cancels, and AdamW would magnify its rounding in an update."""
    assert_agrees(jobs["cpo"], tmp_path, FIRST_STEP | {"loss_type": "hinge", "beta": 0.1})


def test_older_keys_keep_their_meaning(jobs, tmp_path):
    job = {**jobs["dpo"].options, **FOUR_STEPS, "shuffle": False}
    old = train(
        tmp_path / "old", **job, rpo_alpha=0.5, precompute_ref_log_probs=True, lora_task_type="CAUSAL_LM"
    )
    assert old.column("loss") == train(
        tmp_path / "new", **job, loss_type=["sigmoid", "sft"], loss_weights=[1, 0.5]
    ).column("loss")
    # Conservative DPO is the robust loss's other mixture of the same two terms.
    smoothed = train(tmp_path / "smoothed", **job, label_smoothing=0.2)
    mixed = train(tmp_path / "mixed", **job, label_smoothing=0.2, loss_type="robust")
    assert smoothed.column("grad_norm")[0] == pytest.approx(
        0.6 * 0.6 * mixed.column("grad_norm")[0], rel=1e-4
    )


@pytest.mark.parametrize("family", ["mistral", "gemma2", "phi3", "gemma4_text", "qwen3_5_moe_text"])
def test_families_whose_attention_differs(family, tmp_path):
    job = with_preferences(make_tiny(tmp_path, family=family), "orpo")
    # transformers gives all rows of a batch the angles of its longest, so each is compared by itself.
    rows = job.records()[:4]
    encode = job.tokenizer().encode
    model, loss = load(job), 0
    texts = [
        [encode(row["prompt"] + row[key] + "</s>").ids for key in ("chosen", "rejected")] for row in rows
    ]
    for row, pair in zip(rows, texts, strict=True):
        each = [
            -torch.nn.functional.cross_entropy(
                model(torch.tensor([ids])).logits[0, :-1], torch.tensor(ids[1:]), reduction="none"
            )
            for ids in pair
        ]
        chosen, rejected = (
            tokens[len(encode(row["prompt"]).ids) - 1 :].mean().exp().logit() for tokens in each
        )
        loss += (
            -each[0].sum() / sum(len(ids) - 1 for ids, _ in texts)
            - torch.nn.functional.logsigmoid(chosen - rejected) / 4
        )
    loss.backward()
    expected = {
        name: tensor.grad.numpy()
        for name, tensor in reference.trained(model).items()
        if tensor.grad is not None
    }

    ours = train(
        tmp_path / "out",
        **job.options,
        **FIRST_STEP,
        shuffle=False,
        load_in_4bit=False,
        beta=1,
        router_aux_loss_coef=0,
    )
    found = agreement.gradients(ours, read_adapter(job.adapter))
    assert ours.metrics[0]["loss"] == pytest.approx(loss.item(), rel=1e-4)
    agreement.assert_tensors_agree({name: found[name] for name in expected}, expected, 1e-3)


def test_the_prompt_is_computed_once(jobs, tmp_path):
    job = jobs["dpo"]
    encode = job.tokenizer().encode
    prompts = sum(len(encode(row["prompt"]).ids) for row in job.records())
    options = {**job.options, **agreement.SHOW_GRADIENTS, "global_batch_size": 12}
    once, twice = (train(tmp_path / str(off), **options, disable_dropout=off) for off in (True, False))
    assert twice.metrics[0]["tokens"] - once.metrics[0]["tokens"] == prompts
    agreement.assert_same_result(once, twice, read_adapter(job.adapter))


@pytest.mark.parametrize("task", TASKS)
def test_the_same_on_any_ranks_plan_and_device_and_across_a_resume(task, jobs, tmp_path):
    job = jobs[task]
    options = {**job.options, **FOUR_STEPS, "max_steps": 5, "global_batch_size": 5, "eval_file": job.data}
    start = read_adapter(job.adapter)
    one = train(tmp_path / "one", **options, save_steps=2)
    lean = {"micro_batch_tokens": 1, "loss_chunk_tokens": 7, "recomputed_blocks": 9}
    checkpoint = tmp_path / "one" / "checkpoint-2"
    others = {
        "two": {"ranks": 2, **lean},
        "three": {"ranks": 3, "resume_from_checkpoint": checkpoint, "shard_optimizer": True},
        "gpu": {**on_gpu(), "dtype": "float32"},
    }
    for name, changes in others.items():
        other = train(tmp_path / name, **options, **changes)
        agreement.assert_same_result(
            other, one, start, agreement.WITH_THE_REFERENCE if name == "gpu" else agreement.BETWEEN_OUR_RUNS
        )
        assert_same_figures(other.evaluations[-1], one.evaluations[-1], task)


def test_a_checkpoint_and_the_result_keep_the_reference(jobs, tmp_path):
    job = jobs["dpo"]
    shutil.copytree(job.adapter, tmp_path / "start")
    options = {
        **job.options,
        **FOUR_STEPS,
        "adapter": tmp_path / "start",
        "eval_file": job.data,
        "logging_steps": 2,
    }
    whole = train(tmp_path / "whole", **options, save_steps=1)
    shutil.copy(tmp_path / "whole" / "adapter_model.safetensors", tmp_path / "start")

    again = train(tmp_path / "again", **options, resume_from_checkpoint=tmp_path / "whole" / "checkpoint-1")
    assert all(np.array_equal(tensor, whole.adapter[name]) for name, tensor in again.adapter.items())
    assert again.column("rewards/margins") == whole.column("rewards/margins")
    (later,) = answers("eval", adapter=tmp_path / "again", eval_file=job.data)
    assert later["eval_rewards/chosen"] == pytest.approx(
        whole.evaluations[-1]["eval_rewards/chosen"], rel=1e-4
    )
    page = (tmp_path / "whole" / "report.html").read_text()
    assert all(
        f'id="{name}"' in page for name in ("rewards/chosen", "rewards/margins", "eval_rewards/accuracies")
    )


@pytest.mark.parametrize("task", ["dpo", "kto"])
def test_all_weights_with_no_second_model(task, jobs, tmp_path):
    job = jobs[task]
    settings = FOUR_STEPS | {"learning_rate": 2e-4}
    options = {
        **job.options,
        **settings,
        "adapter": None,
        "use_peft": False,
        "shuffle": False,
        "eval_file": job.data,
    }
    ours = train(tmp_path / "out", **options, save_steps=1)
    start = read_adapter(job.model)
    agreement.assert_same_result(
        ours,
        trl_reference.train(job, load(job, adapter=False), **settings),
        start,
        agreement.WITH_THE_REFERENCE,
    )

    again = train(
        tmp_path / "again",
        **options,
        ranks=2,
        global_batch_size=4,
        resume_from_checkpoint=tmp_path / "out" / "checkpoint-1",
    )
    agreement.assert_same_result(again, ours, start)
    (later,) = answers("eval", model_name_or_path=tmp_path / "out", eval_file=job.data)
    assert later["eval_loss"] == pytest.approx(ours.evaluations[-1]["eval_loss"], rel=1e-5)


def test_results_answer_and_merge(jobs, tmp_path):
    job = jobs["dpo"]
    process = run("dpo", **job.options | {"task": None}, output_dir=tmp_path / "out", max_steps=1, json=True)
    assert process.returncode == 0, process.stderr
    options = json.loads(process.stdout)["options"]
    assert (options["task"], options["learning_rate"]) == ("dpo", 1e-6)
    (merged,) = answers(
        "merge", adapter=tmp_path / "out", output_dir=tmp_path / "merged", eval_file=job.data, dtype="float32"
    )
    assert merged["largest_logit_difference"] < 1e-4
    asked = {"predict_file": job.data, "max_new_tokens": 3}
    assert answers("predict", adapter=tmp_path / "out", **asked) == answers(
        "predict", model_name_or_path=tmp_path / "merged", **asked
    )


@pytest.mark.parametrize("padding", [1, 2], ids=["EOS is the padding", "a padding token"])
def test_a_reward_model_scores_as_transformers_does(padding, tmp_path):
    job = with_preferences(make_tiny(tmp_path, {"pad_token_id": padding}), "reward")
    train(tmp_path / "out", **job.options | {"adapter": None}, **FOUR_STEPS, load_in_4bit=False)
    answers("merge", adapter=tmp_path / "out", output_dir=tmp_path / "merged", dtype="float32")
    model = reference.load(tmp_path / "merged", None, False, task="regression")
    texts = [job.tokenizer().encode(row["prompt"] + row["chosen"] + "</s>").ids for row in job.records()]
    expected = [model(torch.tensor([ids])).logits.item() for ids in texts]
    for weights in ({"adapter": tmp_path / "out"}, {"model_name_or_path": tmp_path / "merged"}):
        found = answers("predict", **weights, predict_file=job.data)
        assert [line["score"] for line in found] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("dpo", {"loss_type": "aot"}, "would depend on the ranks"),
        ("dpo", {"loss_type": "hinge", "label_smoothing": 0.1}, "label_smoothing applies only to"),
        ("dpo", {"loss_type": ["ipo", "sft"], "loss_weights": 1}, "Give one for each"),
        ("dpo", {"cpo_alpha": 0}, "cpo_alpha is 0.0, but does not apply to the task dpo"),
        ("dpo", {"reference_free": True}, "set task to cpo"),
        ("dpo", {"task": "causal_lm"}, "run `ringtune dpo` or set task"),
        ("kto", {"global_batch_size": 1}, "must be at least 2"),
        ("kto", {"task": "dpo"}, "set task to kto"),
    ],
)
def test_refusals(task, options, message, jobs, tmp_path):
    assert message in the_error(run("train", **jobs[task].options | options, output_dir=tmp_path))
