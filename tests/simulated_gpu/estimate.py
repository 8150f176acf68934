"""`make gpu-estimate`: traces a dry step of the kit's speed jobs, and prices it for an H100.

The counts and sizes are the trace's. The rates are assumed, so every time is an estimate.
"""

import argparse
import collections
import json
import math
import tempfile
from pathlib import Path

from tests.gpu_kit.shapes import (
    GEMMA_3_27B,
    GENERATED_ROWS,
    LLAMA_3_70B,
    LORA_RANK,
    PUBLISHED_SIZES,
    QWEN3_5_9B,
    QWEN3_30B_A3B,
    ROWS_PER_STEP,
    SETTINGS,
    write_generation_job,
    write_job,
)
from tests.support.program import answers, train
from tests.support.simulated import LAUNCHING, last_step, on_gpu, read_traces

LARGE_PRODUCT_FLOPS = 700e12
FP8_PRODUCT_FLOPS = 1250e12
# Tiles of one expert share its matrix in the cache, and are taken to reach half the rate.
EXPERT_FLOPS = LARGE_PRODUCT_FLOPS / 2
FLOAT32_FLOPS = 40e12
# Our own float32 tiles, in the delta rule, are taken to reach half of cuBLAS's rate.
OWN_FLOAT32_FLOPS = FLOAT32_FLOPS / 2
HEAD_FLOPS = 0.95 * LARGE_PRODUCT_FLOPS
THIN_PRODUCT_BYTES, THIN_PRODUCT_SECONDS = 2.3e12, 3e-6
THIN_SIDE = 128  # a product with a side this short is bound by memory
KERNEL_BYTES, STRIDED_BYTES = 2.7e12, 1.5e12
FLASH_FORWARD_FLOPS, FLASH_BACKWARD_FLOPS = 300e12, 270e12
LAUNCH_SECONDS, STEP_SECONDS = 1.5e-6, 1.5e-3
LINK_BYTES = 24e9  # PCIe 4
SMALLEST_SHARE_SHOWN = 0.005


def price_product(record):
    sides = [record[side] for side in "mnk"]
    flops = 2 * record["batches"] * math.prod(sides)
    if "expert_products" in record["ranges"]:
        return "frozen products", flops / EXPERT_FLOPS
    if record["float32"]:
        return "float32 products", max(
            flops / FLOAT32_FLOPS, record["bytes"] / THIN_PRODUCT_BYTES
        ) + THIN_PRODUCT_SECONDS
    if min(sides) <= THIN_SIDE:
        return "thin products (LoRA)", record["bytes"] / THIN_PRODUCT_BYTES + THIN_PRODUCT_SECONDS
    if "head_products" in record["ranges"]:
        return "the head's products", flops / HEAD_FLOPS
    return "frozen products", flops / (FP8_PRODUCT_FLOPS if record["fp8"] else LARGE_PRODUCT_FLOPS)


def price_attention(name, operands):
    """All rows have one length. The forward pass has two products, and the backward pass five."""
    keys = (operands["max_k"] + 1) / 2 if operands["is_causal"] else operands["max_k"]
    if (window := operands.get("window_size_left", -1) + 1) > 0:
        keys = window - window * (window - 1) / 2 / operands["max_k"]
    product = 2 * math.prod(operands["query"]["sizes"]) * keys
    if name.endswith("forward"):
        return "attention", 2 * product / FLASH_FORWARD_FLOPS
    return "attention", 5 * product / FLASH_BACKWARD_FLOPS


def price_operator(record):
    name, operands = record["name"].removeprefix("aten::"), record["operands"]
    if name.startswith("_flash_attention"):
        return price_attention(name, operands)
    tensors = {key: value for key, value in operands.items() if isinstance(value, dict)}
    moved = sum(tensor["bytes"] for tensor in tensors.values())
    if name.startswith("index"):  # only the rows that it names
        moved = 2 * (moved - tensors["self"]["bytes"])
    is_dense = all(tensor["dense"] for tensor in tensors.values())
    return ("copies" if name == "copy_" else name), moved / (KERNEL_BYTES if is_dense else STRIDED_BYTES)


def price(record):
    """The kind of work, and its seconds."""
    if record["kind"] == "product":
        return price_product(record)
    if record["kind"] == "operator":
        return price_operator(record)
    if record["kind"] == "copy":  # those to and from the host run beside the computation
        return "copies", 2 * record["bytes"] / KERNEL_BYTES if record["name"] == "device to device" else 0
    seconds = record["bytes"] / KERNEL_BYTES + 2 * record.get("multiplies", 0) / OWN_FLOAT32_FLOPS
    return record["name"].removesuffix("_forward").removesuffix("_backward"), seconds


def price_step(records):
    seconds = collections.Counter({"between launches and steps": STEP_SECONDS})
    for record in records:
        if record["kind"] in LAUNCHING:
            work, time = price(record)
            seconds[work] += time
            seconds["between launches and steps"] += record.get("kernels", 1) * LAUNCH_SECONDS
    return seconds


def waits_for_the_link(records):
    """The seconds in which the computation stands still for copies, which take turns on the link."""
    clocks = {True: 0.0, False: 0.0}  # by whether it is the stream that computes
    events, waited = {}, 0.0
    for record in records:
        computes = record.get("is_default_stream", True)
        if record["kind"] == "event" and record["name"] == "record":
            events[record["event"]] = clocks[computes]
        elif record["kind"] == "event":
            wait = max(0, events.get(record["event"], 0) - clocks[computes])
            clocks[computes] += wait
            waited += wait if computes else 0
        elif record["kind"] in LAUNCHING:
            clocks[computes] += (
                price(record)[1] + LAUNCH_SECONDS if computes else record["bytes"] / LINK_BYTES
            )
    return waited


def trace_step(shape, memory_mib=None, **options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = {**write_job(shape, folder, steps=2), "lora_r": LORA_RANK, "save_strategy": "no", **options}
        train(
            folder / "out",
            **job,
            **on_gpu(dry=True, trace=folder / "trace", **({"memory_mib": memory_mib} if memory_mib else {})),
        )
        return last_step(read_traces(folder / "trace")[0])


def trace_generated_token(shape, **options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = write_generation_job(shape, folder, new_tokens=3) | options
        answers("eval", **job, **on_gpu("h100", dry=True, trace=folder / "trace"))
        return last_step(read_traces(folder / "trace")[0], ending="choose_tokens")


def describe(title, seconds, tokens):
    total = seconds.total()
    shown = {work: time for work, time in seconds.most_common() if time >= SMALLEST_SHARE_SHOWN * total}
    shown["the rest"] = total - sum(shown.values())
    lines = [
        f"{title}: an estimated {1e3 * total:.1f} ms a step, or {round(tokens / total, -2):,.0f} tokens/s"
    ]
    lines += [f"  {work:<28}{1e3 * time:6.1f} ms (estimate)" for work, time in shown.items()]
    # While generating, every product is thin.
    if frozen := seconds.get("frozen products"):
        lines.append(f"  An estimated {1 - frozen / total:.0%} of the step lies outside the frozen products.")
    return "\n".join(lines)


def priced_jobs():
    """Each job's title, its step's seconds by the kind of work, and that step's tokens."""
    for shape in PUBLISHED_SIZES:
        for setting, options in SETTINGS.items():
            yield (
                f"{shape.name}, {setting}",
                price_step(trace_step(shape, **options)),
                ROWS_PER_STEP * shape.row_tokens,
            )
    shape = PUBLISHED_SIZES[0]
    yield f"{shape.name}, generation", price_step(trace_generated_token(shape)), GENERATED_ROWS


def describe_streaming():
    records = trace_step(LLAMA_3_70B, memory_mib=24_000, host_memory_limit="48GiB")
    seconds = price_step(records)
    in_place = seconds.total()
    seconds["waiting for the link"] = waits_for_the_link(records)
    text = describe(
        f"{LLAMA_3_70B.name}, streamed into 24 GB", seconds, ROWS_PER_STEP * LLAMA_3_70B.row_tokens
    )
    share = in_place / seconds.total()
    return f"{text}\n  It keeps an estimated {share:.1%} of the speed of this plan with nothing to fetch."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="write each job's tokens/s to this file, and print nothing")
    if path := parser.parse_args().json:
        path.write_text(
            json.dumps({title: tokens / seconds.total() for title, seconds, tokens in priced_jobs()})
        )
        return
    print("Estimates for an H100, from traces of the simulated GPU and assumed rates. Nothing was timed.")
    for job in priced_jobs():
        print(f"\n{describe(*job)}", flush=True)
    for shape in (GEMMA_3_27B, QWEN3_5_9B, QWEN3_30B_A3B):
        seconds = price_step(trace_step(shape))
        print(
            f"\n{describe(f'{shape.name}, fastest', seconds, ROWS_PER_STEP * shape.row_tokens)}", flush=True
        )
    print(f"\n{describe_streaming()}")


if __name__ == "__main__":
    main()
