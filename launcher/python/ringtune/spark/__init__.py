"""Trains from a Spark or Databricks notebook or job, in one call. See docs/databricks.md."""

from ringtune.errors import TrainingError
from ringtune.spark.training import train

__all__ = ["TrainingError", "train"]
