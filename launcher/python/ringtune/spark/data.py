"""Writes DataFrames where every node can read them."""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from ringtune.errors import TrainingError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_STAGING_PREFIX = "_spark-"


def is_dataframe(value: object) -> TypeGuard[DataFrame]:
    sql = sys.modules.get("pyspark.sql")  # whoever has one has imported this
    connect = sys.modules.get("pyspark.sql.connect.dataframe")  # a class apart, before Spark 4
    return any(isinstance(value, module.DataFrame) for module in (sql, connect) if module)


@contextlib.contextmanager
def staging_folder(output_dir: Path) -> Iterator[Path]:
    """Private, and removed afterwards: it holds copies of tables, without their access rules."""
    folder = output_dir / f"{_STAGING_PREFIX}{secrets.token_hex(8)}"
    try:
        folder.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise TrainingError(
            f"output_dir: the driver cannot write in {output_dir}: {error.strerror}. Choose another place."
        ) from None
    try:
        yield folder
        # Killed drivers leave theirs behind. None is in use, since only one run can hold output_dir.
        for leftover in output_dir.glob(_STAGING_PREFIX + "[0-9a-f]" * 16):
            shutil.rmtree(leftover, ignore_errors=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_rows(name: str, frame: DataFrame, order_by: Sequence[str], path: Path) -> int:
    """As JSON Lines, in an order that depends on the rows alone, and not on partitions or timing."""
    from pyspark.sql import functions

    for column in order_by:
        if column not in frame.columns:
            raise TrainingError(
                f"order_by: {name} has no column {column}. It has {', '.join(frame.columns)}."
            )
    keys = {f"key{index}": "`" + column.replace("`", "``") + "`" for index, column in enumerate(order_by)}
    row = functions.to_json(functions.struct("*"), {"ignoreNullFields": "false", "timeZone": "UTC"})
    keyed = frame.select(
        row.alias("row"), *(functions.col(column).alias(key) for key, column in keys.items())
    )
    # By hash, since the text itself would put all rows of a class side by side.
    ordered = keyed.orderBy(*keys, functions.sha2("row", 256)).select("row")

    # Through the driver, a partition at a time. Spark's own writers cut the files differently on each run,
    # and on Databricks they may leave the parts of failed tasks behind.
    count = 0
    try:
        with open(path, "w", encoding="utf-8", opener=functools.partial(os.open, mode=0o600)) as file:
            for (line,) in ordered.toLocalIterator(prefetchPartitions=True):
                file.write(line + "\n")
                count += 1
    except OSError as error:
        raise TrainingError(
            f"{name}: cannot write its rows to {path}: {error}. Make room, or choose another output_dir."
        ) from error
    if count == 0:
        raise TrainingError(f"{name}: the DataFrame has no rows. Check its table and its filters.")
    return count
