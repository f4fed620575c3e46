"""Seeded designs of every layout, with awkward sizes, types, strides and alignment."""

import numpy as np

from fastlogit._data.design import Column, Design, Factor, Sparse

# Around the sizes of vectors, groups, tiles and strips.
WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 49, 57, 130]
LENGTHS = [1, 2, 7, 8, 9, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 600]


def matrix_design(rng, n, d, order):
    """A view that starts off a cache line, may skip or run backwards, and has NaN all around."""
    step = rng.choice([1, 2, -1])
    lines, length = (n, d) if order == "C" else (d, n)
    lead = rng.integers(4)
    room = np.full((lines * abs(step), lead + length + rng.integers(3)), np.nan)
    view = room.astype(rng.choice(["f4", "f8"]))[::step, lead : lead + length]
    view[:] = rng.normal(size=view.shape)
    return Design(n, d, matrix=view if order == "C" else view.T)


def sparse_design(rng, n, d):
    """Unsorted and repeated indices, and empty rows."""
    index = rng.choice(["i4", "i8"])
    indptr = np.r_[0, rng.integers(min(d, 12) + 2, size=n).cumsum()].astype(index)
    values = rng.normal(size=indptr[-1]).astype(rng.choice(["f4", "f8"]))
    indices = rng.integers(d, size=indptr[-1]).astype(index)
    return Design(n, d, sparse=Sparse(values, indices, indptr))


def table_design(rng, n, d):
    columns, factors, term = [], [], 0
    while term < d:
        if rng.random() < 0.6:
            columns.append(Column(term, rng.normal(size=n).astype(rng.choice(["f4", "f8"]))))
            term += 1
            continue
        stop = min(d, term + int(rng.integers(1, 6)))
        terms = rng.integers(term - 1, stop, size=n).astype("i4")
        terms[terms < term] = -1
        factors.append(Factor(term, stop, terms, rng.normal(size=n) if term % 2 else None))
        term = stop
    return Design(n, d, columns=tuple(columns), factors=tuple(factors))


def mixed_design(rng, n, d):
    """Columns beside a sparse matrix that lacks their terms."""
    is_column = rng.random(d) < 0.4
    is_column[rng.integers(d)] = False
    values, indices, indptr = sparse_design(rng, n, d - is_column.sum()).sparse
    sparse = Sparse(values, np.flatnonzero(~is_column)[indices].astype(indices.dtype), indptr)
    columns = [
        Column(term, rng.normal(size=n).astype(rng.choice(["f4", "f8"])))
        for term in np.flatnonzero(is_column).tolist()
    ]
    return Design(n, d, sparse=sparse, columns=tuple(columns))


def draw(layout, seed):
    rng = np.random.default_rng(seed)
    n, d = int(rng.choice(LENGTHS)), WIDTHS[seed % len(WIDTHS)]
    if layout in "CF":
        design = matrix_design(rng, n, d, layout)
    else:
        design = {"sparse": sparse_design, "table": table_design, "mixed": mixed_design}[layout](
            rng, n, d
        )
    center = rng.normal(size=d) * (rng.random(d) < 0.5)
    for factor in design.factors:
        center[factor.start : factor.stop] = 0
    n_outputs = int(rng.choice([1, 1, 1, 3, 4, 9] if d < 50 else [1, 3]))
    theta = rng.normal(size=(n_outputs, d + 1)) / np.sqrt(d)
    offset = rng.normal(size=n) if n_outputs == 1 and rng.random() < 0.5 else None
    X = np.c_[np.ones(n), design.dense(0, n) - center]
    return rng, design, X, center, theta, offset
