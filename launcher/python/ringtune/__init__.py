"""QLoRA fine-tuning on one GPU or many. The trainer is a native program, which this package calls."""

from ringtune.commands import evaluate, merge, plan, predict, train
from ringtune.errors import TrainingError

__all__ = ["TrainingError", "evaluate", "merge", "plan", "predict", "train"]
