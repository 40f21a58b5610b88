"""The few operations that let the features be written once, for numpy arrays and for torch tensors.

A router uses numpy. Fine-tuning an encoder in PPO passes tensors, so that autograd reaches back through the features.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


def namespace(array: Any) -> Any:
    """numpy or torch. A router never imports torch, but whoever holds a tensor has."""
    return sys.modules["torch"] if hasattr(array, "requires_grad") else np


def like(array: Any, values: Any) -> Any:
    """`values` as 32-bit floats, in the library of `array`."""
    xp = namespace(array)
    return np.asarray(values, np.float32) if xp is np else xp.as_tensor(values, dtype=xp.float32)


def stacked(array: Any, parts: Sequence[Any]) -> Any:
    """Parts of one shape along a new first axis, as `like` gives them."""
    xp = namespace(array)
    return np.array(parts, np.float32) if xp is np else xp.stack([like(array, part) for part in parts])


def where(condition: np.ndarray, values: Any, others: Any) -> Any:
    xp = namespace(values)
    return xp.where(xp.asarray(condition), values, others)
