"""The same jobs on transformers' Trainer, peft and bitsandbytes, in float32."""

import contextlib
import functools
import tempfile
from unittest import mock

import torch
from peft import PeftModel
from transformers import AutoConfig, BitsAndBytesConfig, Trainer, TrainingArguments

from benchmarks.python_stack import keep_compute_dtype
from tests.support.architectures import PAD_ID
from tests.support.program import Result
from tests.support.tiny import model_class

UNQUANTISED_IN_ENCODERS = ["classifier", "pre_classifier", "bert.pooler", "head.dense"]


def pytorch_kernel(operator):
    """The one that bitsandbytes gives to a device without a native kernel."""
    kernel = torch.library.get_kernel(f"bitsandbytes::{operator}", "XLA")
    return functools.partial(kernel.call_boxed, torch.DispatchKeySet(torch.DispatchKey.CPU))


def exact_scale_codes():
    """bitsandbytes' native CPU kernel rounds 8-bit scale codes through a table. Its PyTorch one is exact."""
    exact = mock.Mock(default=pytorch_kernel("quantize_blockwise"))
    return mock.patch.object(torch.ops.bitsandbytes, "quantize_blockwise", exact)


@functools.cache
def dequantise_across_rows():
    """With AVX-512, bitsandbytes' native kernel may take the wrong scale for a block that crosses rows."""
    operator = torch.ops.bitsandbytes.dequantize_4bit
    native, portable = operator.default, pytorch_kernel("dequantize_4bit")

    def dequantize(codes, scales, blocksize, quant_type, shape, dtype):
        kernel = portable if codes.is_cpu and shape[-1] % blocksize else native
        return kernel(codes, scales, blocksize, quant_type, shape, dtype)

    # A model dequantises at each pass, so this outlasts the loading.
    operator.default = dequantize


def round_experts(model, double_quant):
    """transformers leaves experts unquantised, so bitsandbytes is asked directly."""
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    for name, parameter in model.named_parameters():
        if ".experts." in name:
            rows = parameter.data.flatten(0, 1)
            rows.copy_(
                dequantize_4bit(*quantize_4bit(rows, quant_type="nf4", compress_statistics=double_quant))
            )


def load(
    model,
    adapter,
    load_in_4bit=True,
    bnb_4bit_use_double_quant=True,
    native_scale_codes=False,
    task="causal_lm",
):
    import bitsandbytes  # noqa: F401  (registers its operators)

    dequantise_across_rows()
    quantisation = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=bnb_4bit_use_double_quant,
        bnb_4bit_compute_dtype=torch.float32,
        llm_int8_skip_modules=[
            "lm_head",
            "score",
            "classification_head",
            r".*router\.proj",
            *UNQUANTISED_IN_ENCODERS,
        ],
    )
    extra = {"quantization_config": quantisation} if load_in_4bit else {}
    config = AutoConfig.from_pretrained(model)
    # The faster forms have no soft cap, and take only aligned experts.
    extra["experts_implementation"] = "eager"
    if config.model_type == "gemma2":
        extra["attn_implementation"] = "eager"
    with contextlib.nullcontext() if native_scale_codes else exact_scale_codes():
        base = model_class(task, config).from_pretrained(
            model, dtype=torch.float32, device_map="cpu", **extra
        )
        if load_in_4bit:
            round_experts(base, bnb_4bit_use_double_quant)
    keep_compute_dtype(base)
    return (PeftModel.from_pretrained(base, adapter, is_trainable=True) if adapter else base).train()


def padded(rows):
    def column(values, filler):
        if not isinstance(values[0], list):
            return torch.tensor(values)
        return torch.tensor([value + [filler] * (max(map(len, values)) - len(value)) for value in values])

    types = {key: column([row[key] for row in rows], 0) for key in ["token_type_ids"] if key in rows[0]}
    return types | {
        "input_ids": column([row["input_ids"] for row in rows], PAD_ID),
        "labels": column([row["labels"] for row in rows], -100),
        "attention_mask": column([[1] * len(row["input_ids"]) for row in rows], 0),
    }


def stored_name(name):
    return name.replace(".default", "").replace(".modules_to_save", "")


def trained(model):
    return {stored_name(name): p for name, p in model.named_parameters() if p.requires_grad}


def first_gradients(model, rows):
    model(**padded(rows)).loss.backward()
    found = {
        name: parameter.grad.numpy()
        for name, parameter in trained(model).items()
        if parameter.grad is not None
    }
    model.zero_grad()
    return found


def logits(model, rows):
    batch = padded(rows)
    with torch.no_grad():
        found = model(**batch).logits
    if found.dim() == 2:
        return found.numpy()
    return found[
        batch["labels"] != -100 if model.config.is_encoder_decoder else batch["attention_mask"].bool()
    ].numpy()


def generate(model, tokenizer, prompts, **settings):
    """Row by row, so that no padding is involved."""
    texts = []
    for prompt in prompts:
        ids = torch.tensor([tokenizer.encode(prompt).ids])
        found = model.generate(
            input_ids=ids, attention_mask=torch.ones_like(ids), pad_token_id=PAD_ID, **settings
        )[0]
        texts.append(
            tokenizer.decode(found[1 if model.config.is_encoder_decoder else ids.shape[1] :].tolist())
        )
    return texts


def train(model, rows, loss=None, **arguments):
    """`loss` takes the logits and the labels, in place of the model's own."""
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            use_cpu=True,
            train_sampling_strategy="sequential",
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            remove_unused_columns=False,
            **arguments,
        )
        own = {"compute_loss_func": lambda outputs, labels, **_: loss(outputs.logits, labels)} if loss else {}
        trainer = Trainer(model, settings, data_collator=padded, train_dataset=rows, **own)
        trainer.train()
    adapter = {name: parameter.detach().numpy() for name, parameter in trained(model).items()}
    return Result([line for line in trainer.state.log_history if "loss" in line], adapter)
