"""Lets policies and steps take texts in any usual container, and give their results back in the same kind.

pandas is not a dependency, so its objects are recognised only if the caller has imported it.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from math import isnan
from typing import Any, overload

import numpy as np
import polars as pl

from kencorpus.base.files import without_surrogates
from kencorpus.errors import InputError

Column = pl.Series | Iterable[str | None]


class Normalizer(ABC):
    """@private What makes a policy or a step callable."""

    @abstractmethod
    def _call_on_text(self, text: str) -> str | None: ...

    @abstractmethod
    def _call_on_column(self, texts: pl.Series) -> pl.Series: ...

    @overload
    def __call__(self, texts: str | None) -> str | None: ...
    @overload
    def __call__(self, texts: pl.Series) -> pl.Series: ...
    @overload
    def __call__(self, texts: pl.Expr) -> pl.Expr: ...
    @overload
    def __call__(self, texts: Iterable[Any]) -> Any: ...

    def __call__(self, texts: Any) -> Any:
        """The label of a text, or None if the text is rejected or missing.

        A list, tuple, array, Polars or pandas series or Polars expression gives a result of the same type. A
        dictionary, such as a row or a batch of a Hugging Face dataset, gives a copy with the label in `text`.
        """
        if isinstance(texts, str):
            return self._call_on_text(without_surrogates(texts))
        if isinstance(texts, pl.Expr):
            return texts.map_batches(self._on_series, pl.String, is_elementwise=True)
        if isinstance(texts, pl.Series):
            return self._on_series(texts)
        if isinstance(texts, Mapping) and "text" in texts:
            return texts | {"text": self(texts["text"])}  # type: ignore[operator]
        if _is_from("pandas", "Series", texts):
            labels = self._on_series(as_column(texts)).to_list()
            dtype = texts.dtype if _is_from("pandas", "StringDtype", texts.dtype) else object
            return type(texts)(labels, index=texts.index, name=texts.name, dtype=dtype)
        if _is_arrow(texts):
            return self._on_series(pl.Series(texts)).to_arrow()
        if is_missing(texts):
            return None
        # Polars hangs in a forked worker, which is where data loaders and `datasets` pass lists.
        labels = [None if text is None else self._call_on_text(text) for text in _each_text(texts)]
        if isinstance(texts, np.ndarray):
            return np.array(labels, dtype=object)
        return tuple(labels) if isinstance(texts, tuple) else labels

    def _on_series(self, texts: pl.Series) -> pl.Series:
        return self._call_on_column(as_column(texts)).alias(texts.name)


def as_text(text: object) -> str | None:
    """Check that this is text, or missing. A lone surrogate, which no file or column can hold, becomes U+FFFD."""
    if isinstance(text, str):
        return without_surrogates(text)
    if is_missing(text):
        return None
    raise InputError(f"{text!r:.60} is not text. Each transcript must be a string or None.")


def as_column(texts: Column) -> pl.Series:
    if isinstance(texts, str):
        raise InputError("This method takes many texts, not one. Put the text in a list, or use policy.apply(text).")
    if _is_arrow(texts):
        texts = pl.Series(texts)
    if not isinstance(texts, pl.Series):
        return pl.Series(_each_text(texts), dtype=pl.String)
    if texts.dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        raise InputError(f"A policy needs text, but the column '{texts.name}' holds {texts.dtype}.")
    return texts.cast(pl.String)


def is_table(value: object) -> bool:
    """Whether this has named columns, as a data frame, a dataset or a dictionary does."""
    return isinstance(value, Mapping) or hasattr(type(value), "columns") or hasattr(type(value), "column_names")


def column_names(table: Any) -> list[str]:
    return list(table if isinstance(table, Mapping) else getattr(table, "column_names", None) or table.columns)


def _each_text(texts: Any) -> list[str | None]:
    if is_table(texts):
        raise InputError("A policy takes texts, not a table. Pass the column that holds them, as in table['sentence'].")
    if isinstance(texts, bytes) or not isinstance(texts, Iterable):
        raise InputError(f"{texts!r:.60} is not text. Give a string, or a list or a column of strings.")
    return list(map(as_text, texts.tolist() if hasattr(texts, "tolist") else texts))


def is_missing(value: object) -> bool:
    """pandas marks a missing text with NaN or NA."""
    if value is None or (isinstance(value, float) and isnan(value)):
        return True
    return "pandas" in sys.modules and value is sys.modules["pandas"].NA


def _is_arrow(value: object) -> bool:
    return _is_from("pyarrow", "Array", value) or _is_from("pyarrow", "ChunkedArray", value)


def _is_from(module: str, name: str, value: object) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
