"""What a job's steps would take if they did nothing but their necessary matrix products, through torch.

Nothing is padded or recomputed, and the head sees targets only. The shapes come from transformers' model.
So that no trainer can beat it with these libraries, projections of one input are one product. Each product
counts at its fastest: with its operands in the cache, on a step's tokens or half, by the better library.
A pair's prompt counts once, and its reference is one more forward pass, without LoRA.

Usage: limit.py JOB.json   Prints one JSON object.
"""

import functools
import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, AutoModel

from benchmarks.product_rate import product_seconds

LORA_RANK = 16
SAMPLES = 3
# Projections that share their input, by the first of them.
FUSED_WITH = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj", "wi_1": "wi_0"}
# Other families' names for BART's modules.
AS_IN_BART = {
    r"\.(block|layer)\.(\d+)\.(layer\.\d\.)?": r".layers.\2.",
    r"SelfAttention|attention\.self": "self_attn",
    "EncDecAttention": "encoder_attn",
    r"\.(q|k|v)(uery|ey|alue)?$": r".\1_proj",
}
# Causal attention needs only the keys up to each tile of queries.
QUERY_TILE = 256

Row = dict[str, Any]


class Product(NamedTuple):
    """`batch` of [rows, inner] x [inner, columns] in one call. A flipped operand is stored transposed."""

    rows: int
    inner: int
    columns: int
    flipped: str = ""
    batch: int = 1

    def flops(self) -> int:
        return 2 * self.batch * self.rows * self.inner * self.columns

    def halved(self) -> "Product":
        """With half of the tokens."""
        if self.flipped == "left":
            return self._replace(inner=(self.inner + 1) // 2)
        return self._replace(rows=(self.rows + 1) // 2)


def linear(tokens: int, inputs: int, outputs: int, *, trained: bool, goes_back: bool = True) -> list[Product]:
    products = [Product(tokens, inputs, outputs, "right")]
    if goes_back:
        products.append(Product(tokens, outputs, inputs))
    if trained:
        products.append(Product(outputs, tokens, inputs, "left"))
    return products


def adapted(tokens: int, inputs: int, outputs: list[int], goes_back: bool, trains: bool) -> list[Product]:
    frozen = linear(tokens, inputs, sum(outputs), trained=False, goes_back=goes_back and trains)
    if not trains:
        return frozen
    return [
        *frozen,
        *linear(tokens, inputs, LORA_RANK * len(outputs), trained=True, goes_back=goes_back),
        *(product for own in outputs for product in linear(tokens, LORA_RANK, own, trained=True)),
    ]


def attention(config: Any, queries: int, keys: int, causal: bool, trains: bool) -> list[Product]:
    """Causal queries are the last of the keys."""
    heads = config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // heads
    products = []
    for first in range(0, queries, QUERY_TILE):
        tile = min(QUERY_TILE, queries - first)
        seen = keys - queries + first + (tile + 1) // 2 if causal else keys
        forward = [Product(tile, size, seen, "right", heads), Product(tile, seen, size, "", heads)]
        products += 2 * [*forward, Product(seen, tile, size, "left", heads)] if trains else forward
    return products


def products_of(model: Any, rows: list[Row], trains: bool = True) -> Counter[Product]:
    config = model.config
    sources = [len(row["input_ids"]) for row in rows]
    decoded = [len(row.get("labels") or row["input_ids"]) for row in rows]
    products: Counter[Product] = Counter()
    fused: dict[tuple[str, str, int, int, bool], list[int]] = {}
    for own_name, module in model.named_modules():
        name = own_name
        for pattern, replacement in AS_IN_BART.items():
            name = re.sub(pattern, replacement, name)
        # An encoder's pooler is a part of the head.
        if name.startswith("pooler"):
            continue
        reads_source = name.startswith("encoder.") or "encoder_attn.k" in name or "encoder_attn.v" in name
        own = sources if reads_source else decoded
        if isinstance(module, torch.nn.Linear):
            follows_embeddings = any(name.endswith(f"layers.0.self_attn.{part}_proj") for part in "qkv")
            parent, _, part = name.rpartition(".")
            first = (
                "k_proj" if reads_source and parent.endswith("encoder_attn") else FUSED_WITH.get(part, part)
            )
            group = (parent, first, sum(own), module.in_features, not follows_embeddings)
            fused.setdefault(group, []).append(module.out_features)
        elif name.endswith("_attn"):
            causal = name.endswith("self_attn") and not reads_source
            for row, queries, keys in zip(rows, own, own if causal else sources, strict=True):
                products.update(attention(config, queries, keys + row.get("follows", 0), causal, trains))

    for (_, _, tokens, inputs, goes_back), sides in fused.items():
        products.update(adapted(tokens, inputs, sides, goes_back, trains))

    width = config.hidden_size
    if "label" in rows[0]:
        for outputs in (width, config.num_labels):
            products.update(linear(len(rows), width, outputs, trained=True))
    else:
        skipped = 0 if config.is_encoder_decoder else 1
        targets = sum(label != -100 for row in rows for label in row["labels"][skipped:])
        products.update(linear(targets, width, config.vocab_size, trained=False, goes_back=trains))
    return products


def products_of_step(model: Any, rows: list[Row]) -> Counter[Product]:
    if "chosen_ids" not in rows[0]:
        return products_of(model, rows)
    branches = []
    for pair in rows:
        answer = [label for label in pair["rejected_labels"] if label != -100]
        prompt_tokens = len(pair["rejected_labels"]) - len(answer)
        branches += [
            {"input_ids": pair["chosen_ids"], "labels": pair["chosen_labels"]},
            {"input_ids": answer, "labels": answer, "follows": prompt_tokens},
        ]
    return products_of(model, branches) + products_of(model, branches, trains=False)


@functools.cache
def seconds_of(product: Product, device: str, dtype: str) -> float:
    def matrices(rows: int, columns: int, flipped: bool) -> Any:
        shape = (product.batch, columns, rows) if flipped else (product.batch, rows, columns)
        values = torch.empty(shape, device=device, dtype=getattr(torch, dtype)).uniform_(-1, 1).squeeze(0)
        return values.mT if flipped else values

    left = matrices(product.rows, product.inner, product.flipped == "left")
    right = matrices(product.inner, product.columns, product.flipped == "right")
    calls = 20 if device == "cuda" or product.flops() < 1e8 else 1
    return min(product_seconds(left, right, calls, SAMPLES))


def least_seconds(product: Product, device: str, dtype: str) -> float:
    # A kernel for attention keeps its tiles in the cache, so those count at a large product's rate.
    other = Product(1024, 1024, 1024, "right") if product.batch > 1 else product.halved()
    return min(seconds_of(form, device, dtype) * product.flops() / form.flops() for form in (product, other))


def limit(job: dict[str, Any]) -> dict[str, Any]:
    with torch.device("meta"):
        model = AutoModel.from_config(AutoConfig.from_pretrained(job["model"]))
    rows, batch = job["rows"], job["global_batch_size"]
    steps = [products_of_step(model, rows[first : first + batch]) for first in range(0, len(rows), batch)]
    return {
        "step_flops": [sum(product.flops() * times for product, times in step.items()) for step in steps],
        "step_seconds": [
            sum(
                least_seconds(product, job["device"], job["dtype"]) * times for product, times in step.items()
            )
            for step in steps
        ],
    }


if __name__ == "__main__":
    print(json.dumps(limit(json.loads(Path(sys.argv[1]).read_text()))))
