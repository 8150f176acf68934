"""For dropout whose masks no reference shares: a gradient must be the slope of the loss along it."""

import shutil

import numpy as np
from safetensors.numpy import save_file

from tests.support import agreement
from tests.support.program import read_adapter, train


def slope_over_norm(job, folder, distance):
    """It is 1 for a right gradient. The job starts from an adapter, which is moved this far each way."""
    job = {**job, **agreement.SHOW_GRADIENTS}
    start = read_adapter(job["adapter"])
    gradients = agreement.gradients(train(folder / "at", **job), start)
    norm = np.sqrt(sum(np.sum(gradient**2) for gradient in gradients.values()))

    def loss_after(step):
        adapter = folder / str(step)
        adapter.mkdir()
        shutil.copy(job["adapter"] / "adapter_config.json", adapter)
        moved = {name: (start[name] + step * gradients[name] / norm).astype(np.float32) for name in start}
        save_file(moved, adapter / "adapter_model.safetensors")
        return train(adapter / "out", **{**job, "adapter": adapter}).metrics[0]["loss"]

    return (loss_after(distance) - loss_after(-distance)) / (2 * distance) / norm
