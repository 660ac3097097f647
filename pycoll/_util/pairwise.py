"""Ops on two Python values, where Python's own would differ from NumPy's or refuse an array."""

from __future__ import annotations

from typing import Any

import numpy as np

_Array = np.ndarray


def least_number(left: Any, right: Any) -> Any:
    return left if left <= right or left != left else right


def greatest_number(left: Any, right: Any) -> Any:
    return left if left >= right or left != left else right


def _has_array(left: Any, right: Any) -> bool:
    return isinstance(left, _Array) or isinstance(right, _Array)


def least(left: Any, right: Any) -> Any:
    return np.minimum(left, right) if _has_array(left, right) else min(left, right)


def greatest(left: Any, right: Any) -> Any:
    return np.maximum(left, right) if _has_array(left, right) else max(left, right)


def either(left: Any, right: Any) -> Any:
    return np.logical_or(left, right) if _has_array(left, right) else left or right


def both(left: Any, right: Any) -> Any:
    return np.logical_and(left, right) if _has_array(left, right) else left and right
