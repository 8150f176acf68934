"""Tiny random models with awkward sizes, and their tokenizer, data and starting adapters."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
)

WORDS = "ring tune rank node batch loss step token weight layer sum scale fits runs saves the a of 1 22 é"
EOS = "</s>"
PAD_ID = 2  # of a byte that no row has
CLASSES = ["billing", "card", "other", "refund"]
# No size is a multiple of a vector or of NF4's block, and the heads do not add up to the width.
AWKWARD = {
    "vocab_size": 331,
    "hidden_size": 42,
    "intermediate_size": 67,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 10,
    "max_position_embeddings": 96,
    "initializer_range": 0.15,
    "tie_word_embeddings": True,
}
# Takes the kernels' vector paths, and attention without padding.
# Its rows are whole NF4 blocks: with AVX-512, bitsandbytes expands other multiples of 16 wrongly.
ALIGNED = {
    "vocab_size": 336,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "head_dim": 16,
}


BART = {
    "vocab_size": 331,
    "d_model": 42,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 6,
    "decoder_attention_heads": 3,
    "encoder_ffn_dim": 67,
    "decoder_ffn_dim": 53,
    "max_position_embeddings": 96,
    "init_std": 0.15,
    "dropout": 0.0,
    "decoder_start_token_id": 1,
    "forced_eos_token_id": 1,
    "pad_token_id": PAD_ID,
}
PHI = {name: size for name, size in AWKWARD.items() if name != "head_dim"} | {
    "hidden_size": 60,
    "partial_rotary_factor": 0.4,
    "tie_word_embeddings": False,
}
FAMILIES = {
    "llama": AWKWARD,
    "mistral": {**AWKWARD, "sliding_window": 7},
    "qwen2": {**AWKWARD, "use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": AWKWARD,
    "phi": PHI,
    "bart": BART,
}
# task: its class in transformers, and its name in peft
TASKS = {
    "causal_lm": (AutoModelForCausalLM, "CAUSAL_LM"),
    "classification": (AutoModelForSequenceClassification, "SEQ_CLS"),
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
    if family == "bart":
        tokenizer.post_processor = processors.RobertaProcessing((EOS, 1), ("<s>", 0), add_prefix_space=False)
    return tokenizer


@dataclass
class Tiny:
    model: Path
    adapter: Path
    data: Path
    task: str = "causal_lm"

    @property
    def options(self):
        return {"model_name_or_path": self.model, "train_file": self.data, "adapter": self.adapter}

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
            if self.task == "regression":
                return encode(row["text"]).ids, row["score"]
            if self.task == "seq2seq":
                return encode(row["prompt"]).ids, encode(row["completion"]).ids
            ids = encode(row["prompt"] + row["completion"] + EOS).ids
            masked = len(encode(row["prompt"]).ids)
            return ids, [-100] * masked + ids[masked:]

        return [{"input_ids": ids, "labels": labels} for ids, labels in map(encoded, self.records())]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def make_rows(task, count, seed=1):
    chance = random.Random(seed)
    if task == "classification":
        return [
            {"text": sentence(chance, 1, 20), "label": CLASSES[row % len(CLASSES)]} for row in range(count)
        ]
    if task == "regression":
        # In halves, so that some are equal.
        return [{"text": sentence(chance, 1, 20), "score": chance.randint(-3, 9) / 2} for _ in range(count)]
    return [
        {"prompt": sentence(chance, 1, 12), "completion": " " + sentence(chance, 1, 20)} for _ in range(count)
    ]


def make_model(family, task, config):
    settings = {**FAMILIES[family], "bos_token_id": 0, "eos_token_id": 1}
    if task == "classification":
        settings |= {"id2label": dict(enumerate(CLASSES)), "pad_token_id": PAD_ID}
    if task == "regression":
        settings |= {"num_labels": 1, "problem_type": "regression", "pad_token_id": PAD_ID}
    torch.manual_seed(0)
    model = TASKS[task][0].from_config(AutoConfig.for_model(family, **{**settings, **config}))
    for name, tensor in model.state_dict().items():
        if tensor.dim() == 1 or name == "final_logits_bias":
            torch.nn.init.normal_(tensor, mean=1 if "norm" in name and "bias" not in name else 0, std=0.2)
    return model


def make_tiny(
    folder, config=None, lora=None, dtype=torch.float32, shard_size="1GB", rows=13, family="llama", task=None
):
    """The adapter's B is not zero, so that every tensor has a gradient from the first step on."""
    task = task or ("seq2seq" if family == "bart" else "causal_lm")
    tiny = Tiny(folder / "model", folder / "adapter", folder / "data.jsonl", task)
    model = make_model(family, task, config or {})
    model.to(dtype).save_pretrained(tiny.model, max_shard_size=shard_size)
    make_tokenizer(family).save(str(tiny.model / "tokenizer.json"))
    names = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": EOS}
    (tiny.model / "tokenizer_config.json").write_text(json.dumps(names))

    settings = {"r": 5, "lora_alpha": 7, "target_modules": "all-linear"}
    if family == "bart" and task != "seq2seq":
        settings["modules_to_save"] = ["classification_head"]
        settings["target_modules"] = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]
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
    return tiny


def edit_json(path, remove=(), **changes):
    fields = {key: value for key, value in json.loads(path.read_text()).items() if key not in remove}
    path.write_text(json.dumps({**fields, **changes}))
