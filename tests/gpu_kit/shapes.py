"""Shapes for --random_init, with a tokenizer, rows of one length, and the work that a token takes."""

import json
import random
import string
from dataclasses import dataclass

from benchmarks.byte_tokenizer import EOS, byte_tokenizer
from benchmarks.contenders import ALL_BLOCKS

ROWS_PER_STEP = 4
LORA_RANK = 16
GENERATED_ROWS = 32
# Of the speed jobs. The first two are the plans that the Python stack is timed beside.
SETTINGS = {
    "fastest": {},
    "leanest": {"recomputed_blocks": ALL_BLOCKS, "micro_batch_tokens": 1},
    "LoRA dropout": {"lora_dropout": 0.05},
    "FP8": {"fp8": True},
}


@dataclass(frozen=True)
class Shape:
    name: str
    vocabulary: int
    width: int
    mlp_width: int
    blocks: int
    heads: int
    key_heads: int
    head_size: int
    tied: bool
    row_tokens: int = 2048
    family: str = "qwen3"

    def flops_per_token(self):
        """Necessary work only: nothing recomputed, and no gradient of a frozen weight."""
        query, key = self.heads * self.head_size, self.key_heads * self.head_size
        # The other side of q, k, v, o, gate, up and down, which all have the model's width on one.
        sides = [query, key, key, query, self.mlp_width, self.mlp_width, self.mlp_width]
        frozen = self.width * sum(sides)
        adapters = LORA_RANK * sum(self.width + side for side in sides)
        # Two products forward and four backward, over the (row_tokens + 1) / 2 keys that a token sees.
        attention = 6 * query * (self.row_tokens + 1)
        head = 4 * self.vocabulary * self.width * (self.row_tokens - 1) / self.row_tokens
        embeddings_gradient = 2 * self.width * (query + 2 * key)
        return self.blocks * (4 * frozen + 6 * adapters + attention) + head - embeddings_gradient

    @property
    def max_length(self):
        return self.row_tokens

    def row(self, chance):
        return {"text": letters(chance, self.row_tokens - 1)}  # and the EOS

    def config(self):
        return {
            "model_type": self.family,
            "vocab_size": self.vocabulary,
            "hidden_size": self.width,
            "intermediate_size": self.mlp_width,
            "num_hidden_layers": self.blocks,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.key_heads,
            "head_dim": self.head_size,
            "tie_word_embeddings": self.tied,
            "max_position_embeddings": self.row_tokens,
        }


@dataclass(frozen=True)
class OtherShape(Shape):
    """Of a family whose config has more fields. flops_per_token does not hold for it."""

    more: tuple = ()

    def config(self):
        return super().config() | dict(self.more)


@dataclass(frozen=True)
class BartShape:
    """A row is half source and half target."""

    name: str
    vocabulary: int
    width: int
    blocks: int  # on each side
    heads: int
    row_tokens: int = 2048

    @property
    def max_length(self):
        return self.row_tokens // 2

    def flops_per_token(self):
        """Over a source token and a target token, a pair of blocks has 12 square and 4 wide products."""
        frozen = 28 * self.width**2
        adapters = LORA_RANK * 44 * self.width
        attention = 6 * self.width * (2 * self.max_length + self.max_length + 1 + 2 * self.max_length)
        head = 4 * self.vocabulary * self.width
        embeddings_gradients = 2 * 6 * self.width**2
        return (self.blocks * (4 * frozen + 6 * adapters + attention) + head - embeddings_gradients) / 2

    def row(self, chance):
        return {"source": letters(chance, self.max_length), "target": letters(chance, self.max_length)}

    def config(self):
        sizes = {"layers": self.blocks, "ffn_dim": 4 * self.width, "attention_heads": self.heads}
        return {
            "model_type": "bart",
            "vocab_size": self.vocabulary,
            "d_model": self.width,
            "max_position_embeddings": self.max_length,
            **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        }


def letters(chance, count):
    return "".join(chance.choices(string.ascii_letters, k=count))


def write_model(shape, folder):
    (folder / "config.json").write_text(
        json.dumps({**shape.config(), "eos_token_id": 256, "dtype": "bfloat16"})
    )
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": EOS}))
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def write_rows(shape, path, steps):
    chance = random.Random(0)
    path.write_text("".join(json.dumps(shape.row(chance)) + "\n" for _ in range(steps * ROWS_PER_STEP)))
    return path


def write_job(shape, folder, steps, ranks=1):
    return {
        "model_name_or_path": write_model(shape, folder),
        "train_file": write_rows(shape, folder / "rows.jsonl", steps * ranks),
        "random_init": True,
        "max_length": shape.max_length,
        "global_batch_size": ROWS_PER_STEP * ranks,
        "max_steps": steps,
    }


def write_generation_job(shape, folder, new_tokens):
    """For `eval`, which then generates exactly so many tokens for each of its short prompts."""
    chance = random.Random(0)
    rows = [{"prompt": letters(chance, 32), "completion": " a"} for _ in range(GENERATED_ROWS)]
    (folder / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {
        "model_name_or_path": write_model(shape, folder),
        "eval_file": folder / "prompts.jsonl",
        "random_init": True,
        "predict_with_generate": True,
        "min_new_tokens": new_tokens,
        "max_new_tokens": new_tokens,
    }


PUBLISHED_SIZES = [
    Shape("Qwen3-1.7B", 151936, 2048, 6144, blocks=28, heads=16, key_heads=8, head_size=128, tied=True),
    BartShape("BART-large", 50265, 1024, blocks=12, heads=16),
    Shape("Qwen3-8B", 151936, 4096, 12288, blocks=36, heads=32, key_heads=8, head_size=128, tied=False),
]
LLAMA_3_8B = Shape("Llama-3-8B", 128256, 4096, 14336, 32, 32, 8, 128, tied=False, family="llama")
LLAMA_3_70B = Shape("Llama-3-70B", 128256, 8192, 28672, 80, 64, 8, 128, tied=False, family="llama")
GEMMA_3_27B = OtherShape(
    "Gemma-3-27B",
    262208,
    5376,
    21504,
    62,
    32,
    16,
    128,
    tied=True,
    family="gemma3_text",
    more=(("sliding_window", 1024),),
)
QWEN3_5_9B = OtherShape("Qwen3.5-9B", 248320, 4096, 12288, 32, 16, 4, 256, tied=False, family="qwen3_5_text")
QWEN3_30B_A3B = OtherShape(
    "Qwen3-30B-A3B",
    151936,
    2048,
    6144,
    48,
    32,
    4,
    128,
    tied=False,
    family="qwen3_moe",
    more=(("norm_topk_prob", True),),
)
TINY_SIZES = [
    Shape(
        "tiny Qwen3", 4096, 256, 768, blocks=8, heads=8, key_heads=2, head_size=32, tied=True, row_tokens=128
    ),
    BartShape("tiny BART", 4096, 128, blocks=2, heads=4, row_tokens=128),
]
