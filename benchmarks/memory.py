"""Planned against measured memory on the CPU, for the shapes of Phi-1.5, Llama-3-8B and smaller models."""

import argparse
import json
import math
import random
import shutil
import string
import struct
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.byte_tokenizer import byte_tokenizer
from benchmarks.contenders import ALL_BLOCKS, execute, idle_bytes

PROGRAM = "build/ringtune"
MIB = 2**20
GIB = 2**30
Config = dict[str, Any]


def decoder(model_type: str, width: int, mlp_width: int, blocks: int, heads: int, **more: object) -> Config:
    sizes = {"hidden_size": width, "intermediate_size": mlp_width, "num_hidden_layers": blocks}
    return {
        "model_type": model_type,
        **sizes,
        "num_attention_heads": heads,
        "max_position_embeddings": 131072,
        "dtype": "bfloat16",
        **more,
    }


PHI_1_5 = decoder("phi", 2048, 8192, 24, 32, vocab_size=51200, dtype="float16")
LLAMA_3_8B = decoder("llama", 4096, 14336, 32, 32, num_key_value_heads=8, vocab_size=128256)
SMOLLM2 = decoder(
    "llama", 576, 1536, 30, 9, num_key_value_heads=3, vocab_size=49152, tie_word_embeddings=True
)
# Small published models' widths, with few blocks and a short vocabulary so that activations weigh more.
GRID_MODELS = {
    "llama": decoder("llama", 576, 1536, 4, 9, num_key_value_heads=3, vocab_size=4000),
    "qwen3": decoder("qwen3", 1024, 3072, 2, 16, num_key_value_heads=8, vocab_size=4000),
    "phi": decoder("phi", 768, 3072, 2, 12, vocab_size=4000),
    "gemma3": decoder("gemma3_text", 640, 2048, 3, 4, num_key_value_heads=1, vocab_size=4000),
    "gemma4": decoder(
        "gemma4_text",
        768,
        3072,
        4,
        4,
        num_key_value_heads=1,
        vocab_size=4000,
        vocab_size_per_layer_input=4000,
        layer_types=["sliding_attention", "full_attention"] * 2,
        num_kv_shared_layers=2,
    ),
    "qwen3_5": decoder(
        "qwen3_5_text",
        1024,
        3584,
        2,
        8,
        vocab_size=4000,
        linear_num_value_heads=16,
        full_attention_interval=2,
    ),
    "t5": {
        "model_type": "t5",
        "d_model": 768,
        "d_ff": 2048,
        "num_heads": 12,
        "num_layers": 2,
        "vocab_size": 4000,
    }
    | {"feed_forward_proj": "gated-gelu"},
    "bart": {"model_type": "bart", "d_model": 768, "vocab_size": 4000, "max_position_embeddings": 2048}
    | {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 2), ("ffn_dim", 3072), ("attention_heads", 12))
    },
}
# name: whether it classifies, the rows' count and length, and the options
GRID_JOBS: dict[str, tuple[bool, int, int, Config]] = {
    "kept": (False, 4, 128, {"gradient_checkpointing": False}),
    "classify, LoRA dropout": (True, 8, 64, {"lora_dropout": 0.1, "keep_expanded_weights": False}),
    "recomputed": (False, 1, 1024, {"recomputed_blocks": ALL_BLOCKS}),
    "tiled": (False, 1, 1024, {"recomputed_blocks": ALL_BLOCKS, "mlp_tile_tokens": 128}),
    "all weights, 8 bits": (False, 2, 256, {"use_peft": False, "optim": "adamw_8bit"}),
}


def write_model(folder: Path, config: Config) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({**config, "eos_token_id": 256}))
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def make_job(folder: Path, config: Config, rows: int, tokens: int, classifies: bool = False) -> Config:
    chance = random.Random(0)

    def row(number: int) -> Config:
        text = "".join(chance.choices(string.ascii_letters, k=tokens - 1))
        if classifies:
            return {"text": text, "label": number % 2}
        return (
            {"source": text, "target": text[: tokens // 4]}
            if config["model_type"] in ("bart", "t5")
            else {"text": text}
        )

    (folder / "rows.jsonl").write_text("".join(json.dumps(row(number)) + "\n" for number in range(rows)))
    return {
        "model_name_or_path": write_model(folder / "model", config),
        "train_file": folder / "rows.jsonl",
        "random_init": True,
        "device": "cpu",
        "global_batch_size": rows,
        "max_length": tokens,
        "max_steps": 1,
        "output_dir": folder / "out",
    }


def run(command: str, job: Config) -> tuple[Config, int]:
    output, resident, _ = execute(
        [PROGRAM, command, "--json", *(f"--{key}={value}" for key, value in job.items())]
    )
    return json.loads(output), resident


def measure(name: str, job: Config) -> Config:
    shutil.rmtree(job["output_dir"], ignore_errors=True)
    summary, resident = run("train", job)
    planned, peak = summary["planned_memory_bytes"], summary["peak_memory_bytes"]
    idle = idle_bytes(PROGRAM, "plan")
    print(
        f"{name:<34} planned {planned / MIB:6.0f} MiB, peak {peak / MIB:6.0f} ({planned / peak - 1:+.1%}),",
        f"resident {resident / MIB:6.0f} ({idle / MIB:.0f} idle),",
        f"{summary['tokens_per_second']:.1f} tokens/s",
        flush=True,
    )
    return summary


def grid(folder: Path) -> None:
    for family, config in GRID_MODELS.items():
        for name, (classifies, rows, tokens, options) in GRID_JOBS.items():
            measure(f"{family}: {name}", make_job(folder, config, rows, tokens, classifies) | options)


def limits(folder: Path) -> None:
    job = make_job(folder, SMOLLM2, 4, 256) | {"max_steps": 3, "logging_steps": 1}
    for limit in (260, 340, 500, 1000, 4000):
        summary = measure(f"limit {limit} MiB", job | {"memory_limit": limit * MIB})
        *_, before, last = map(json.loads, (folder / "out/metrics.jsonl").read_text().splitlines())
        speed = 2 * last["tokens"] / (before["step_seconds"] + last["step_seconds"])
        print(f"    {speed:.1f} tokens/s after the first step")
        print(f"    loss {last['loss']:.6f}, gradient norm {last['grad_norm']:.6f}")
        print(f"    {summary['ranks'][0]['plan']}")


def phi(folder: Path) -> None:
    job = make_job(folder, PHI_1_5, 1, 2048)
    measure(
        "Phi-1.5, all weights",
        job | {"use_peft": False, "optim": "paged_adamw_8bit", "memory_limit": 16 * GIB},
    )
    measure("Phi-1.5, QLoRA", job | {"memory_limit": 5 * GIB // 2})


def write_llama_weights(path: Path, config: Config) -> None:
    """In bfloat16. One random block is repeated, which no memory figure depends on."""
    width, mlp = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    in_block = {
        "input_layernorm": [width],
        "post_attention_layernorm": [width],
        "mlp.down_proj": [width, mlp],
    }
    in_block |= {
        f"self_attn.{name}_proj": [rows, width]
        for name, rows in zip("qkvo", (width, keys, keys, width), strict=True)
    }
    in_block |= {f"mlp.{name}_proj": [mlp, width] for name in ("gate", "up")}
    shapes = {name: [config["vocab_size"], width] for name in ("model.embed_tokens", "lm_head")} | {
        "model.norm": [width]
    }
    shapes |= {
        f"model.layers.{n}.{name}": shape
        for n in range(config["num_hidden_layers"])
        for name, shape in in_block.items()
    }

    header, end = {}, 0
    for name, shape in shapes.items():
        header[f"{name}.weight"] = {
            "dtype": "BF16",
            "shape": shape,
            "data_offsets": [end, end := end + 2 * math.prod(shape)],
        }
    text = json.dumps(header).encode()
    block = (
        (np.random.default_rng(0).normal(0, 0.02, 4 * MIB).astype(np.float32).view(np.uint32) >> 16)
        .astype("<u2")
        .tobytes()
    )
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start in range(0, end, len(block)):
            file.write(block[: end - start])


def llama(folder: Path) -> None:
    job = make_job(folder, LLAMA_3_8B, 1, 16) | {"random_init": False, "memory_limit": 15 * GIB // 2}
    write_llama_weights(folder / "model/model.safetensors", LLAMA_3_8B)
    measure("Llama-3-8B, QLoRA", job)


def gpu_plans(folder: Path) -> None:
    for rows, tokens, limit in ((2, 2048, 7.5), (1, 80_000, 24)):
        plan, _ = run(
            "plan",
            make_job(folder, LLAMA_3_8B, rows, tokens) | {"device": "cuda", "memory_limit": int(limit * GIB)},
        )
        device, host = (plan[f"{place}_memory_bytes"] / GIB for place in ("device", "host"))
        print(f"Llama-3-8B, {rows} x {tokens} in {limit} GiB: planned {device:.2f} GiB, host {host:.2f}")
        print(f"    {plan['plan']}")


PARTS: dict[str, Callable[[Path], None]] = {
    part.__name__: part for part in (grid, limits, phi, llama, gpu_plans)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Path(scratch))
