"""The seeded random problems of the sweep. Tests name some by their seeds."""

import math

import numpy as np
import problems


def draw(seed, index, max_values):
    """(a problem, whether fastlogit gets it as a polars frame, its description)."""
    rng = np.random.default_rng([seed, index])

    def pick(*options):
        return options[rng.integers(len(options))]

    def between(low, high):
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    kind = pick("float64", "float64", "float32", "Fortran", "sparse", "sparse", "pandas", "polars")
    classes, rho = pick(2, 2, 2, between(3, 50)), pick(0, 0.5, 0.9, 0.99)
    while True:
        rows, columns, draws = between(50, 5e6), between(1, 5000), pick(3, 30, 300)
        width = min(draws, columns) if kind == "sparse" else columns
        if rows * (width + 4) * math.sqrt(classes / 2) <= max_values and rows >= 5 * classes:
            break
    notes = [f"{rows} × {columns}", kind]
    if kind == "sparse":
        X = problems.counts(rng, rows, columns, width)
        notes.append(f"{width} draws a row")
    else:
        X = problems.gaussian(rng, rows, columns, rho)
        notes.append(f"rho {rho}")
        if columns > 1 and pick(False, False, True):
            X[:, 1::4] = rng.random(X[:, 1::4].shape) < max(3 / rows, 1e-4)
            notes.append("rare dummies")
    spread, share = pick(0.5, 2, 2, 20), max(pick(0.5, 0.5, 0.1, 1e-2, 1e-4), 5 / rows)
    z = problems.true_logits(rng, X, classes=classes, spread=spread)
    notes += [f"logit SD {spread}", f"{classes} classes" if classes > 2 else f"events {share:.2g}"]
    if classes == 2:
        z += rng.logistic(size=rows)
        y = (z > np.quantile(z, 1 - share)).astype(int)
    else:
        y = problems.labels(rng, z)
        y[:classes] = np.arange(classes)
    if pick(False, False, True):
        X, y = X[np.argsort(y)], np.sort(y)
        notes.append("sorted")
    if kind != "sparse" and pick(False, False, True):
        X = problems.to_raw_units(rng, X)
        notes.append("raw units")
    if kind in ("pandas", "polars"):
        levels = [between(2, min(rows / 10, 2000)) for _ in range(rng.integers(4))]
        X = problems.to_frame(rng, X, levels)
        notes.append(f"levels {levels}")
    elif kind != "sparse":
        X = np.asarray(
            X, np.float32 if kind == "float32" else float, "F" if kind == "Fortran" else "C"
        )
    problem = problems.Problem(X, y, alpha=pick(1e-3, 1.0, 1.0, 100.0))
    penalty = pick("L2", "L2", "L1", "none")
    if penalty == "L1":
        problem.l1_ratio = pick(0.5, 1.0)
        problem.alpha = problems.zeroing_alpha(problem.matrix(), y) / pick(3, 20, 200) or 1.0
    elif (
        penalty == "none" and spread <= 2 and np.bincount(y).min() >= 10 * problem.matrix().shape[1]
    ):
        problem.alpha = 0.0
    notes.append(
        f"alpha {problem.alpha:.3g}" + f", l1_ratio {problem.l1_ratio}" * (penalty == "L1")
    )
    if pick(False, False, False, True):
        problem.sample_weight = rng.exponential(size=rows)
        notes.append("weights")
    if classes == 2 and pick(False, False, False, True):
        problem.offset = rng.normal(size=rows)
        notes.append("offset")
    return problem, kind == "polars", ", ".join(notes)
