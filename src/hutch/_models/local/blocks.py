"""Weights as the blocks of GGML's Q4_K and Q8_0 formats."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any

_REFITS = 2


@dataclass(frozen=True)
class BlockFormat:
    """`encode` takes float32 values, a whole number of blocks of them, and gives a row of bytes a block."""

    code: int
    block_values: int
    block_bytes: int
    encode: Callable[[Array], Array]


def _q8_0(values: Array) -> Array:
    """A block is a float16 step and 32 signed bytes."""
    groups = _groups(values)
    step = (np.abs(groups).max(axis=0) / 127).astype("<f2")
    levels = np.rint(groups * _inverse(step)).clip(-127, 127).astype(np.int8)
    return np.hstack([_bytes(step), levels.T.view(np.uint8)])


def _q4_k(values: Array) -> Array:
    """A block is 8 groups of 32 four-bit levels, where `value = level * step - offset`.

    Each group's step and offset are six-bit multiples of two float16 units that the block shares.
    """
    groups = _groups(values)
    step, offset = _fit(groups)
    step_unit, steps = _six_bits(step)
    offset_unit, offsets = _six_bits(offset)
    step = (steps * step_unit.astype(np.float32)[:, None]).ravel()
    offset = (offsets * offset_unit.astype(np.float32)[:, None]).ravel()
    levels = _levels(groups, step, offset).astype(np.uint8)
    nibbles = (levels[:, 0::2] | levels[:, 1::2] << 4).T.reshape(-1, 128)
    packed_scales = [
        steps[:, :4] | steps[:, 4:] >> 4 << 6,
        offsets[:, :4] | offsets[:, 4:] >> 4 << 6,
        steps[:, 4:] & 15 | (offsets[:, 4:] & 15) << 4,
    ]
    return np.hstack([_bytes(step_unit), _bytes(offset_unit), *packed_scales, nibbles])


def _fit(groups: Array) -> tuple[Array, Array]:
    """Each group's step and offset: first to span its range, then by least squares on the levels chosen."""
    offset = -np.minimum(groups.min(axis=0), 0)
    step = (groups.max(axis=0) + offset) / 15
    mean = groups.mean(axis=0)
    for _ in range(_REFITS):
        levels = _levels(groups, step, offset)
        level_mean = levels.mean(axis=0)
        levels -= level_mean
        fitted_step = np.einsum("ij,ij->j", levels, groups) * _inverse(np.einsum("ij,ij->j", levels, levels))
        fitted_offset = fitted_step * level_mean - mean
        storable = (fitted_step > 0) & (fitted_offset >= 0)
        step, offset = np.where(storable, fitted_step, step), np.where(storable, fitted_offset, offset)
    return step, offset


def _levels(groups: Array, step: Array, offset: Array) -> Array:
    levels = groups + offset
    levels *= _inverse(step)
    return np.rint(levels, out=levels).clip(0, 15, out=levels)


def _six_bits(values: Array) -> tuple[Array, Array]:
    per_block = values.reshape(-1, 8)
    unit = (per_block.max(axis=1) / 63).astype("<f2")
    return unit, np.rint(per_block * _inverse(unit)[:, None]).clip(0, 63).astype(np.uint8)


def _groups(values: Array) -> Array:
    """A column for every 32 values: numpy reduces far faster down columns than along short rows."""
    return np.ascontiguousarray(values.reshape(-1, 32).T)


def _inverse(values: Array) -> Array:
    values = values.astype(np.float32)
    return np.divide(1, values, out=np.zeros_like(values), where=values > 1e-30)


def _bytes(halves: Array) -> Array:
    return halves.view(np.uint8).reshape(-1, 2)


Q4K = BlockFormat(12, 256, 144, _q4_k)
Q8_0 = BlockFormat(8, 32, 34, _q8_0)
