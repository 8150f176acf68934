"""Tiny random models with awkward sizes, and their tokenizer, data and starting adapters."""

import copy
import json
import random
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
)

from tests.support.architectures import ENCODER_DECODERS, ENCODERS, EVERY_FAMILY, MIXTURES, PAD_ID

WORDS = "ring tune rank node batch loss step token weight layer sum scale fits runs saves the a of 1 22 é"
EOS = "</s>"
CLASSES = ["billing", "card", "other", "refund"]
# task: its class in transformers, and its name in peft
TASKS = {
    "causal_lm": (AutoModelForCausalLM, "CAUSAL_LM"),
    "classification": (AutoModelForSequenceClassification, "SEQ_CLS"),
    "multi_label": (AutoModelForSequenceClassification, "SEQ_CLS"),
    "regression": (AutoModelForSequenceClassification, "SEQ_CLS"),
    "seq2seq": (AutoModelForSeq2SeqLM, "SEQ_2_SEQ_LM"),
}


def sentence(chance, least, most):
    return " ".join(chance.choices(WORDS.split(), k=chance.randint(least, most)))


def make_tokenizer(family="llama"):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=320, special_tokens=["<s>", EOS], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([sentence(random.Random(0), 400, 400)], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    if family == "bert":
        tokenizer.post_processor = processors.BertProcessing((EOS, 1), ("<s>", 0))
    elif family in ("bart", *ENCODER_DECODERS, *ENCODERS):
        tokenizer.post_processor = processors.RobertaProcessing((EOS, 1), ("<s>", 0), add_prefix_space=False)
    return tokenizer


@dataclass
class Tiny:
    model: Path
    adapter: Path
    data: Path
    task: str = "causal_lm"
    chosen: dict = field(default_factory=dict)

    @property
    def options(self):
        return {
            "model_name_or_path": self.model,
            "train_file": self.data,
            "adapter": self.adapter,
            **self.chosen,
        }

    def tokenizer(self):
        return Tokenizer.from_file(str(self.model / "tokenizer.json"))

    def records(self):
        return [json.loads(line) for line in self.data.read_text().splitlines()]

    def rows(self):
        """Ids and labels from the reference tokenizer: by TRL's rules for a causal model."""
        encode = self.tokenizer().encode

        def encoded(row):
            if self.task == "classification":
                return encode(row["text"], row.get("text_pair")).ids, CLASSES.index(row["label"])
            if self.task == "multi_label":
                return encode(row["text"]).ids, [float(name in row["labels"]) for name in CLASSES]
            if self.task == "regression":
                return encode(row["text"]).ids, row["score"]
            if self.task == "seq2seq":
                return encode(row["prompt"]).ids, encode(row["completion"]).ids
            ids = encode(row["prompt"] + row["completion"] + EOS).ids
            masked = len(encode(row["prompt"]).ids)
            return ids, [-100] * masked + ids[masked:]

        rows = [{"input_ids": ids, "labels": labels} for ids, labels in map(encoded, self.records())]
        if json.loads((self.model / "config.json").read_text())["model_type"] == "bert":
            for row, record in zip(rows, self.records(), strict=True):
                row["token_type_ids"] = encode(record["text"], record.get("text_pair")).type_ids
        return rows


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def make_rows(task, count, seed=1):
    chance = random.Random(seed)
    if task == "classification":
        return [
            {"text": sentence(chance, 1, 20), "label": CLASSES[row % len(CLASSES)]} for row in range(count)
        ]
    if task == "multi_label":
        return [
            {"text": sentence(chance, 1, 20), "labels": chance.sample(CLASSES, row % 4)}
            for row in range(count)
        ]
    if task == "regression":
        # In halves, so that some are equal.
        return [{"text": sentence(chance, 1, 20), "score": chance.randint(-3, 9) / 2} for _ in range(count)]
    return [
        {"prompt": sentence(chance, 1, 12), "completion": " " + sentence(chance, 1, 20)} for _ in range(count)
    ]


def with_preferences(tiny, task, count=12):
    """The same model and adapter, with rows for a task of preference tuning."""
    chance = random.Random(2)
    rows = [
        {
            "prompt": sentence(chance, 1, 14),
            **{key: " " + sentence(chance, 1, 16) for key in ("chosen", "rejected")},
        }
        for _ in range(count)
    ]
    if task == "kto":
        rows = [
            {"prompt": row["prompt"], "completion": row["chosen"], "label": at % 3 > 0}
            for at, row in enumerate(rows)
        ]
    if task == "reward":
        rows = [row | {"margin": at % 3 / 4} for at, row in enumerate(rows)]
    return replace(tiny, data=write_rows(tiny.data.with_name(f"{task}.jsonl"), rows), chosen={"task": task})


def model_class(task, config):
    is_wrapped = getattr(config, "text_config", None) is not None
    return AutoModelForImageTextToText if is_wrapped and task == "causal_lm" else TASKS[task][0]


def make_model(family, task, config):
    settings = {**EVERY_FAMILY[family], "bos_token_id": 0, "eos_token_id": 1}
    if task in ("classification", "multi_label"):
        settings |= {"id2label": dict(enumerate(CLASSES)), "pad_token_id": PAD_ID}
    if task == "multi_label":
        settings["problem_type"] = "multi_label_classification"
    if task == "regression":
        settings |= {"num_labels": 1, "problem_type": "regression", "pad_token_id": PAD_ID}
    torch.manual_seed(0)
    # transformers changes the dictionaries that it is given.
    config = AutoConfig.for_model(family, **copy.deepcopy({**settings, **config}))
    model = model_class(task, config).from_config(config)
    for name, tensor in model.state_dict().items():
        if tensor.dim() == 1 or name == "final_logits_bias":
            is_gain = ("norm" in name.lower() or "scal" in name) and "bias" not in name
            # Where files hold a gain less 1, a fresh model has zeros.
            torch.nn.init.normal_(tensor, mean=1 if is_gain and tensor.any() else 0, std=0.2)
        # Gemma 4 scales its scores only by these gains. At 1 the softmax saturates, and magnifies rounding.
        if family.startswith("gemma4") and "q_norm" in name:
            tensor *= len(tensor) ** -0.5
    return model


def make_tiny(
    folder, config=None, lora=None, dtype=torch.float32, shard_size="1GB", rows=13, family="llama", task=None
):
    """The adapter's B is not zero, so that every tensor has a gradient from the first step on."""
    has_two_stacks = family in ("bart", *ENCODER_DECODERS)
    task = task or ("seq2seq" if has_two_stacks else "classification" if family in ENCODERS else "causal_lm")
    tiny = Tiny(folder / "model", folder / "adapter", folder / "data.jsonl", task)
    model = make_model(family, task, config or {})
    model.to(dtype).save_pretrained(tiny.model, max_shard_size=shard_size)
    make_tokenizer(family).save(str(tiny.model / "tokenizer.json"))
    names = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": EOS}
    (tiny.model / "tokenizer_config.json").write_text(json.dumps(names))

    settings = {"r": 5, "lora_alpha": 7, "target_modules": "all-linear"}
    if has_two_stacks and task != "seq2seq":
        settings["modules_to_save"] = ["classification_head"]
        settings["target_modules"] = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]
    if family == "t5":
        settings["target_modules"] = r".*block.*\.(q|k|v|o|wi|wi_0|wi_1|wo)"
    if hasattr(model.config, "text_config"):
        settings["target_modules"] = r".*language_model\..*(proj(_qkv|_z|_a|_b|ection)?|input_gate)"
    # peft's all-linear finds the experts of only some families.
    if family in MIXTURES:
        settings["target_parameters"] = ["gate_up_proj", "down_proj"]
    adapted = get_peft_model(
        model.float(), LoraConfig(task_type=TASKS[task][1], **{**settings, **(lora or {})})
    )
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
        if "modules_to_save" in name:
            parameter.data += torch.randn_like(parameter) * 0.05
    adapted.save_pretrained(tiny.adapter, save_embedding_layers=False)

    write_rows(tiny.data, make_rows(task, rows))
    # Only a record tells such an adapter from a classifier's.
    if task == "multi_label":
        tiny.chosen = {"task": task}
    return tiny


def edit_json(path, remove=(), **changes):
    fields = {key: value for key, value in json.loads(path.read_text()).items() if key not in remove}
    path.write_text(json.dumps({**fields, **changes}))
