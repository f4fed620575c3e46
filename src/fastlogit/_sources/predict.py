"""A model's logits, probabilities or classes for the rows of a design."""

from __future__ import annotations

from typing import Literal, TypeAlias

from fastlogit._data.design import Design
from fastlogit._kernels.passes import Prediction
from fastlogit._kernels.rows import Rows
from fastlogit._typing import Array, Floats, Indices

Output: TypeAlias = Literal["logits", "probabilities", "log_probabilities", "classes"]


def predict(
    design: Design,
    center: Floats,
    theta: Floats,
    output: Output,
    offset: Floats | None = None,
    n_threads: int | None = None,
    subset: Indices | None = None,
) -> Array:
    """The logits are θ₀ + (x - center) · θ + offset; see `Objective` for the layout of θ."""
    found = Prediction(Rows(design), center, theta, output, offset, subset).run(n_threads)
    if found is None:
        design.check_finite()
        raise ValueError("The logits are not finite: the coefficients are NaN or far too large.")
    return found
