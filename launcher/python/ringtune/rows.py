"""Writes rows that are in memory as a file that the program reads."""

import datetime
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ringtune.errors import TrainingError


def names_files(value: object) -> bool:
    items = value if isinstance(value, list | tuple) and value else [value]
    return value is None or all(isinstance(item, str | os.PathLike) for item in items)


def _plain(value: Any) -> object:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if hasattr(value, "tolist"):  # NumPy's and torch's
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is no text, number, list or dict")


def _named(value: Any, feature: Any) -> object:
    """The datasets library keeps a class as a number, and its name in the column's feature."""
    if isinstance(value, list):
        return [_named(item, getattr(feature, "feature", None)) for item in value]
    return (
        feature.int2str(value) if hasattr(feature, "int2str") and value is not None and value >= 0 else value
    )


def _each_row(name: str, rows: Any) -> Iterator[object]:
    if hasattr(rows, "itertuples"):  # pandas, whose missing values are of several types
        if not rows.columns.is_unique:
            raise TrainingError(f"{name}: two columns have the same name. Rename one.")
        yield from rows.astype(object).where(rows.notna(), None).to_dict("records")
    elif isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise TrainingError(
            f"{name} is a {type(rows).__name__}. Pass a path, a list of dicts, a pandas frame or one "
            "split of a data set."
        )
    elif hasattr(rows, "with_format") and (features := getattr(rows, "features", None)):
        for row in rows.with_format(None):
            yield {column: _named(value, features.get(column)) for column, value in row.items()}
    else:
        yield from rows


def write_rows(name: str, rows: object, path: Path) -> Path:
    """A row's line is its number, from 1, so that the program's messages name it."""
    with path.open("w", encoding="utf-8") as file:
        for number, row in enumerate(_each_row(name, rows), 1):
            if not isinstance(row, Mapping):
                raise TrainingError(f"{name}: row {number} is a {type(row).__name__}. Make each row a dict.")
            try:
                file.write(json.dumps(dict(row), default=_plain) + "\n")
            except (TypeError, ValueError) as error:
                raise TrainingError(f"{name}: row {number}: {error}. Convert or drop that column.") from None
    return path
