"""Jobs on TRL's trainers, in float32."""

import tempfile
from unittest import mock

from datasets import Dataset
from transformers import AutoTokenizer

from tests.support import reference
from tests.support.program import Result


def trainer_and_config(task):
    import trl
    from trl.experimental import cpo, orpo

    module = {"cpo": cpo, "orpo": orpo}.get(task, trl)
    name = {"reward": "Reward", "causal_lm": "SFT"}.get(task, task.upper())
    return getattr(module, f"{name}Trainer"), getattr(module, f"{name}Config")


def make_trainer(tiny, model, folder, peft_config=None, **arguments):
    """It takes the rows in order, and evaluates on all of them as one batch."""
    trainer_class, config_class = trainer_and_config(tiny.chosen["task"])
    tokenizer = AutoTokenizer.from_pretrained(tiny.model)
    tokenizer.pad_token_id = model.config.get_text_config().pad_token_id or tokenizer.eos_token_id
    rows = Dataset.from_list(tiny.records())
    settings = config_class(
        folder,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        train_sampling_strategy="sequential",
        per_device_eval_batch_size=len(rows),
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **arguments,
    )
    with mock.patch.object(Dataset, "shuffle", lambda self, **_: self):
        return trainer_class(
            model,
            args=settings,
            train_dataset=rows,
            eval_dataset=rows,
            processing_class=tokenizer,
            peft_config=peft_config,
        )


def train(tiny, model, start=None, evaluates=False, **arguments):
    """`start` has the first values of a new adapter, which `peft_config` asks for."""
    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(tiny, model, folder, **arguments)
        trained = reference.trained(trainer.model)
        for name, values in (start or {}).items():
            trained[name].data.numpy()[:] = values
        trainer.train()
        steps = [line for line in trainer.state.log_history if "loss" in line]
        evaluations = [trainer.evaluate()] if evaluates else []
    return Result(
        steps, {name: tensor.detach().numpy() for name, tensor in trained.items()}, evaluations=evaluations
    )
