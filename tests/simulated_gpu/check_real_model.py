"""The main job, on real weights and data. It takes minutes, so only `make test-real-model` runs it."""

from tests.support import agreement
from tests.support.paths import REAL_INPUTS, needs_real_inputs
from tests.support.program import train
from tests.support.simulated import on_gpu


@needs_real_inputs
def test_smollm2_on_two_gpus_gives_the_cpus_result(tmp_path):
    job = {
        "model_name_or_path": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "train_file": REAL_INPUTS / "data/instruct_dolly_1000.jsonl",
        "global_batch_size": 2,
        "max_steps": 3,
        "dtype": "float32",
        # With the default, the sign of a gradient that is only rounding decides a whole step, and two of the
        # CPU's own BLAS paths already differ by more than the tolerance.
        "adam_epsilon": 1e-5,
    }
    # While B is zero, A has no gradient, so the first step leaves it as it started.
    first = train(tmp_path / "first", **job | {"max_steps": 1}).adapter
    start = {name: 0 * tensor if "lora_B" in name else tensor for name, tensor in first.items()}
    found = train(tmp_path / "found", **job, **on_gpu(gpus=2))
    agreement.assert_same_result(found, train(tmp_path / "expected", **job), start)
