"""Seeded problems with the traits that make real data hard to fit. `draw(seed)` gives one.

The traits are drawn independently, so they meet in every combination.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

CODES = [9999, 999999, 99999999, 999999999, 2**31 - 1, 1e12, 1e15]
SMOOTH_SOLVERS = ["newton", "lbfgs", "bfgs", "cg", "gd"]


@dataclass
class Case:
    seed: int
    X: np.ndarray | sparse.csr_array  # The numeric columns, in float64; CSR only if very wide.
    levels: np.ndarray | None  # A table's categorical column.
    y: np.ndarray
    sample_weight: np.ndarray | None
    offset: np.ndarray | None
    estimator: str
    options: dict
    layout: str  # "dense", "float32", "csr" or "table"
    batches: int  # 0 to fit in memory
    traits: list[str]

    def __str__(self):
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        shape = f"{len(self.y)}x{self.X.shape[1]} {self.layout}, {self.y.max() + 1} classes"
        batches = [f"{self.batches} batches"] if self.batches else []
        return "; ".join([f"{self.estimator}({options})", shape, *batches, *self.traits])

    def arguments(self, rows=slice(None)):
        """The arguments of `fit`, for some of the rows."""
        X = self.X[rows]
        if self.layout == "table":
            X = {f"x{j}": column.copy() for j, column in enumerate(X.T)}
            if self.levels is not None:
                X["group"] = self.levels[rows]
        elif self.layout == "csr":
            X = sparse.csr_array(X)
        elif self.layout == "float32":
            X = X.astype(np.float32)
        given = {"y": self.y, "sample_weight": self.sample_weight, "offset": self.offset}
        return {"X": X} | {name: each[rows] for name, each in given.items() if each is not None}

    def fit(self, model):
        if not self.batches:
            return model.fit(**self.arguments())
        edges = np.linspace(0, len(self.y), self.batches + 1).astype(int)
        return model.fit_batches([*map(self.arguments, map(slice, edges, edges[1:]))])


def pick(rng, chances):
    """A key of `chances`, in proportion to its value."""
    shares = np.array(list(chances.values()))
    return list(chances)[rng.choice(len(shares), p=shares / shares.sum())]


def draw_column(rng, n, traits):
    kinds = {"normal": 6, "rounded": 3, "count": 3, "flag": 2, "mostly zero": 3}
    kind = pick(rng, kinds | {"heavy tail": 2, "timestamp": 1, "odd unit": 1})
    if kind in ("mostly zero", "heavy tail", "timestamp", "odd unit"):
        traits.append(kind)
    match kind:
        case "normal":
            return rng.normal(size=n)
        case "rounded":
            return rng.exponential(rng.choice([1, 30]), n).round(rng.integers(3))
        case "count":
            return rng.integers(0, rng.integers(3, 12), n).astype(float)
        case "flag":
            return (rng.random(n) < rng.uniform(0.1, 0.5)).astype(float)
        case "mostly zero":
            return (rng.random(n) < rng.uniform(0.03, 0.3)) * rng.integers(1, 6, n).astype(float)
        case "heavy tail":
            return rng.lognormal(0, rng.uniform(2, 5), n) if rng.random() < 0.6 else cauchy(rng, n)
        case "timestamp":
            seconds = 1.7e9 + rng.uniform(0, rng.choice([3600, 86400, 3e7]), n)
            return (seconds * rng.choice([1, 1000])).round()
    return rng.normal(rng.choice([0, 5]), 1, n) * 10.0 ** rng.integers(-6, 7)


def cauchy(rng, n):
    return rng.standard_cauchy(n) ** rng.choice([1, 3])


def standardised(X):
    """Columns in units of their spread, with the tails cut, so that each can move the labels."""
    low, middle, high = np.quantile(X, [0.1, 0.5, 0.9], axis=0)
    return np.clip(2.5 * (X - middle) / np.where(high > low, high - low, 2.5), -6, 6)


def draw_columns(rng, n, width, traits):
    """(X, the standardised features that the labels depend on)."""
    X = np.column_stack([draw_column(rng, n, traits) for _ in range(width)])
    features = standardised(X)
    if width > 1 and rng.random() < 0.12:
        (a, b), closeness = rng.choice(width, 2, replace=False), 10.0 ** -rng.integers(2, 9)
        features[:, b] = rng.normal(size=n)
        X[:, b] = X[:, a] + closeness * X[:, a].std() * features[:, b]
        traits.append(f"x{b} within {closeness:g} of x{a}")
    if width > 1 and rng.random() < 0.08:
        degree = rng.integers(2, min(width, 5) + 1)
        name, low, high = pick(rng, {("year", 1990, 2025): 1, ("age", 18, 90): 1})
        base = rng.integers(low, high, (n, 1)).astype(float)
        X[:, :degree] = base ** np.arange(1, degree + 1)
        features[:, :degree] = standardised(standardised(base) ** np.arange(1, degree + 1))
        traits.append(f"{name} to degree {degree}")
    elif width > 2 and rng.random() < 0.04:
        seconds, arm = rng.uniform(0, rng.choice([3600, 3e7]), n).round(), rng.integers(0, 2, n)
        X[:, :3] = np.c_[1.7e9 + seconds, arm, (1.7e9 + seconds) * arm]
        features[:, :3] = standardised(np.c_[seconds, arm, seconds * arm])
        traits.append("timestamp by flag")
    return X, features


def draw_labels(rng, features, classes, offset, traits):
    n, width = features.shape
    kind = pick(rng, {"overlap": 82, "near separation": 9, "separation": 5, "pure cell": 4})
    slopes = rng.normal(size=(width, classes)) * rng.uniform(0.3, 1.5) / np.sqrt(min(width, 50))
    logits = features @ slopes + rng.normal(0, 0.4, classes)
    if offset is not None:
        logits[:, 1] += offset
    noise = {"near separation": 10 ** -rng.uniform(0.7, 2), "separation": 0}.get(kind, 1)
    logits += noise * rng.gumbel(size=(n, classes))
    if kind != "overlap":
        traits.append(kind)
    if rng.random() < 0.12:
        lead = np.sort(logits[:, -1] - logits[:, :-1].max(axis=1))
        count = rng.integers(1, max(2, n // 50) + 1)
        logits[:, -1] -= (lead[-count] + lead[-count - 1]) / 2
        traits.append("rare class")
    y = logits.argmax(axis=1)
    if kind == "pure cell" and not sparse.issparse(features):
        column = features[:, rng.integers(width)]
        y[column > np.quantile(column, 0.8)] = rng.integers(classes)
    for _ in range(100):  # Every class gets a row, from the largest one.
        counts = np.bincount(y, minlength=classes)
        if counts.all():
            break
        y[rng.choice(np.flatnonzero(y == counts.argmax()))] = counts.argmin()
    return y


def add_codes(rng, X, y, columns, traits):
    """Write codes over some values. The classes that get them are chosen blind to the trend."""
    same_rows, same_code = rng.random() < 0.5, rng.random() < 0.7
    rows = code = None
    for j in columns:
        if code is None or not same_code:
            code = rng.choice(CODES) * rng.choice([1, -1], p=[0.8, 0.2])
        if rows is None or not same_rows:
            classes = rng.permutation(y.max() + 1)
            classes = classes[: rng.choice([1, rng.integers(1, len(classes) + 1), len(classes)])]
            eligible = np.flatnonzero(np.isin(y, classes))
            few, many = rng.integers(2, 6), int(len(eligible) * rng.uniform(0.03, 0.95))
            count = np.clip(rng.choice([1, few, many], p=[0.2, 0.2, 0.6]), 1, len(eligible))
            rows = rng.choice(eligible, count, replace=False)
        X[rows, j] = code
        traits.append(f"x{j}={code:.10g} in {len(rows)} rows of {len(set(y[rows]))} classes")
    if same_rows and len(columns) > 1:
        traits.append("in the same rows")


def add_alias(rng, X, traits):
    a, b = X[:, rng.integers(X.shape[1], size=2)].T
    aliases = {"copy": a, "multiple": -4 * a, "sum": a + b, "constant": 0 * a + 3, "zero": 0 * a}
    kind, place = rng.choice(list(aliases)), rng.integers(X.shape[1] + 1)
    traits.append(f"x{place} inserted as a {kind}")
    return np.insert(X, place, aliases[kind], axis=1)


def draw_estimator(rng, needs_penalty):
    chances = {"LogisticRegression": 62, "LogisticRegressionCV": 6, "SGDLogisticRegression": 10}
    estimator = pick(rng, chances | {"Logit": 0 if needs_penalty else 22})
    options = {} if rng.random() < 0.9 else {"fit_intercept": False}
    if estimator == "Logit":
        return estimator, options
    l1_ratio = pick(rng, {0.0: 7, 1.0: 2, 0.5: 1})
    if estimator == "LogisticRegressionCV":
        return estimator, options | {"l1_ratios": l1_ratio, "cv": 3, "standardize": False}
    alphas = {0.0: 0 if needs_penalty else 15, 1e-6: 4, 1e-3: 8, 0.1: 10, 1.0: 55, 100.0: 8}
    options["alpha"] = pick(rng, alphas)
    if options["alpha"] and l1_ratio:
        options["l1_ratio"] = l1_ratio
    if estimator == "LogisticRegression" and rng.random() < 0.3:
        solvers = ["proximal-newton"] if "l1_ratio" in options else SMOOTH_SOLVERS
        options["solver"] = str(rng.choice(solvers))
    return estimator, options


def draw(seed):
    rng, traits = np.random.default_rng(seed), []
    size = pick(rng, {"small": 88.5, "medium": 5, "wide": 5, "tall": 0.5, "very wide": 1})
    classes = pick(rng, {2: 62, 3: 30, 10: 8 if size == "small" else 0})
    n, width = int(20 * 15 ** rng.random()), rng.integers(1, 9)
    if classes == 10:
        n, width = rng.integers(50, 200), rng.integers(1, 5)
    elif size == "medium":
        n, width = rng.integers(500, 4000), rng.integers(2, 13)
    elif size == "tall":
        n, width = 200_000, rng.integers(2, 6)
    elif size == "wide":
        n = rng.integers(8, 25)
        width = n + rng.integers(1, 20)
    elif size == "very wide":
        n, width, classes = rng.integers(200, 800), rng.integers(2000, 5000), 2
    estimator, options = draw_estimator(rng, needs_penalty=size == "very wide")
    layout = pick(rng, {"dense": 55, "float32": 10, "csr": 17, "table": 18})
    offset = weight = levels = None
    if classes == 2 and rng.random() < 0.15:
        offset = rng.normal(rng.choice([0, -4]), rng.choice([0.5, 3]), n)
        traits.append("offset")

    if size == "very wide":
        # Columns are as unequally frequent as words are, so the first few are well filled.
        places = np.repeat(np.arange(n), 20), (width ** rng.random(20 * n)).astype(int) - 1
        features = sparse.csr_array((np.ones(20 * n), places), shape=(n, width))
        X, layout = features.toarray(), "csr"
    else:
        X, features = draw_columns(rng, n, width, traits)
    if layout == "table" and rng.random() < 0.4:
        group = np.minimum(rng.geometric(0.5, n), rng.integers(2, 6))
        levels, features = np.array(list("-abcde"))[group], np.c_[features, group % 2]
        traits.append("categorical")
    y = draw_labels(rng, features, classes, offset, traits)
    if rng.random() < 0.6:
        count = min(pick(rng, {1: 55, 2: 30, 3: 15}), width)
        add_codes(rng, X, y, rng.choice(min(width, 50), count, replace=False), traits)
    if rng.random() < 0.08:
        X = add_alias(rng, X, traits)
    if layout == "float32":
        X = X.astype(np.float32).astype(float)
    if rng.random() < 0.25:
        decades = rng.choice([1, 4, 12])
        weight = 10 ** rng.uniform(-decades / 2, decades / 2, n)
        traits.append(f"weights over {decades} decades")
    can_batch = estimator in ("LogisticRegression", "Logit")
    batches = int(rng.integers(2, 6)) if can_batch and rng.random() < 0.12 else 0
    X = sparse.csr_array(X) if size == "very wide" else X
    traits = list(dict.fromkeys(traits))
    return Case(seed, X, levels, y, weight, offset, estimator, options, layout, batches, traits)
