from typing import Literal, TypeAlias, final

from fastlogit._kernels.rows import Rows
from fastlogit._typing import Array, Codes, Floats, Indices

_Curvature: TypeAlias = Literal["diagonal", "blocks", "full"]
_Output: TypeAlias = Literal["logits", "probabilities", "log_probabilities", "classes"]

instruction_set: str

def predict_few(X: Array, center: Floats, theta: Floats, output: _Output) -> Array | None: ...
def row_cost(
    n_terms: float,
    n_dense: float,
    entries: float,
    n_outputs: int,
    curvature: _Curvature | None = ...,
    share: float = ...,
) -> float: ...
def elementwise(name: str, values: Array) -> Array: ...
def pair_margins(
    rows: Rows, own: Codes, center: Floats, theta: Floats, absolute: bool = False
) -> Floats: ...
def pair_sums(rows: Rows, own: Codes, center: Floats, factors: Floats) -> tuple[Floats, Floats]: ...
def magnitude_ranges(rows: Rows, weights: Floats | None = None) -> Floats: ...

class RowEntries:
    def __init__(self, rows: Rows) -> None: ...

class Response:
    def __init__(
        self,
        target: Array,
        n_outputs: int,
        weights: Floats | None = None,
        offset: Floats | None = None,
        subset: Indices | None = None,
    ) -> None: ...
    @property
    def n_visited(self) -> int: ...
    def derivatives(self, logits: Floats) -> tuple[float, Floats]: ...
    def class_weights(self) -> Floats: ...
    def sample(self, rates: Floats, seed: int) -> tuple[Indices, Floats]: ...

class Linear:
    row_cost: float

class Pass(Linear): ...

class Sweep(Pass):
    def __init__(
        self,
        rows: Rows,
        response: Response,
        center: Floats,
        theta: Floats,
        curvature: _Curvature | None = None,
        terms: Indices | None = None,
        damping: float = ...,
        loss_only: bool = False,
    ) -> None: ...
    @property
    def softness(self) -> float: ...
    def run(self, n_threads: int | None = None) -> tuple[float, Floats, Floats | None]: ...

class Moments(Sweep):
    def __init__(
        self,
        rows: Rows,
        center: Floats,
        weights: Floats,
        curvature: str,
        terms: Indices | None = None,
        subset: Indices | None = None,
    ) -> None: ...

class HessianProduct(Sweep):
    def __init__(
        self, rows: Rows, center: Floats, vector: Floats, weights: Floats, chances: Floats | None
    ) -> None: ...

class TransposedProduct(Sweep):
    def __init__(self, rows: Rows, center: Floats, values: Floats) -> None: ...

class RowProducts(Pass):
    def __init__(self, rows: Rows, center: Floats, roots: Floats) -> None: ...
    def run(self, n_threads: int | None = None) -> Floats: ...

class DualAscent(Sweep):
    def __init__(
        self,
        rows: Rows,
        response: Response,
        theta: Floats,
        ridge: float,
        typical: float,
        fit_intercept: bool,
    ) -> None: ...
    def epoch(self) -> tuple[float, float]: ...
    def theta(self) -> Floats: ...

class CopiedAscent(DualAscent):
    def __init__(
        self,
        rows: Rows,
        response: Response,
        theta: Floats,
        scales: Floats,
        typical: float,
        fit_intercept: bool,
    ) -> None: ...

class DualStep(Sweep):
    def __init__(
        self,
        rows: Rows,
        response: Response,
        center: Floats,
        step: Floats,
        theta: Floats,
        earlier: Floats | None = None,
        inclusion: Floats | None = None,
        measure: bool = False,
    ) -> None: ...
    def run(  # type: ignore[override]
        self, n_threads: int | None = None
    ) -> tuple[float, float, float, float, Floats | None]: ...

class Prediction(Pass):
    def __init__(
        self,
        rows: Rows,
        center: Floats,
        theta: Floats,
        output: _Output,
        offset: Floats | None = None,
        subset: Indices | None = None,
    ) -> None: ...
    def run(self, n_threads: int | None = ...) -> Array | None: ...

class StrataSweep(Pass):
    def __init__(
        self,
        rows: Rows,
        strata: object,
        coef: Floats,
        offset: Floats | None = None,
        curvature: str | None = None,
        terms: Indices | None = None,
        direction: Floats | None = None,
        scores: Floats | None = None,
    ) -> None: ...
    def run(
        self, n_threads: int | None = None
    ) -> tuple[float, Floats, Floats, float, float, float]: ...

@final
class SortedPass(Pass): ...

@final
class SortedLevels:
    row_cost: float
    @property
    def n_groups(self) -> int: ...
    @property
    def n_levels(self) -> int: ...
    def __init__(
        self, starts: Indices, others: Codes, n_levels: int, n_threads: int | None = None
    ) -> None: ...
    def differences(self, rows: Rows, order: Indices, z: Floats, anchors: Floats) -> Floats: ...
    def logits(
        self, z: Floats, coef: Floats, effects: Floats, offset: Floats | None = None
    ) -> Floats: ...
    def loss(
        self,
        z: Floats,
        coef: Floats,
        effects: Floats,
        offset: Floats | None,
        target: Floats,
        weights: Floats,
        unit_weights: bool,
        outputs: tuple[Floats, Floats, Floats],
    ) -> float: ...
    def totals(self, values: Floats) -> Floats: ...
    def project(self, z: Floats, h: Floats, residuals: Floats, slopes: Floats) -> Floats: ...
    def within(self, z: Floats, slopes: Floats) -> Floats: ...
    def equations(
        self, z: Floats, h: Floats, residuals: Floats, slopes: Floats
    ) -> tuple[Floats, Floats]: ...
    def schur_product(self, h: Floats, totals: Floats, vectors: Floats) -> Floats: ...

def whole_vectors(count: int) -> int: ...
