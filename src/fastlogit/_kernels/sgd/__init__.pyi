from collections.abc import Callable
from typing import Any, TypeVar, final

from fastlogit._kernels.row_reader import RowReader
from fastlogit._kernels.rows import Rows
from fastlogit._typing import Array, Floats, Mask

_T = TypeVar("_T")

@final
class Learner:
    def __new__(cls, rule: Any, stream: Any) -> Learner: ...
    @property
    def rule(self) -> Any: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def n_terms(self) -> int: ...
    @property
    def is_losing(self) -> bool: ...
    def state(self) -> tuple[Floats, Mask, tuple[float, ...], Floats | None]: ...
    def coefficients(self) -> tuple[Floats, Floats, Floats]: ...
    def coefficients_of(self, terms: Any) -> tuple[Floats, Floats, Floats]: ...
    def resize(self, n_terms: int, new_controls: Any = ...) -> int: ...
    def run(
        self,
        rows: Rows,
        labels: Array,
        weights: Floats | None,
        offsets: Floats | None,
        seed: int | None,
        whole_weight: float = ...,
    ) -> int | None: ...

@final
class EventLearner:
    def __new__(
        cls,
        learner: Learner,
        reader: RowReader,
        labels: dict[Any, tuple[int, float]],
        unseen: dict[str, int],
        takes_new_fields: bool,
        new_controls: Any,
    ) -> EventLearner: ...
    def learn(self, x: Any, y: Any, weight: float, offset: float) -> bool: ...

class OnlineBase:
    def _set_event_learner(self, event_learner: EventLearner | None) -> None: ...
    def _locked(self, function: Callable[..., _T], *arguments: Any) -> _T: ...
    def _exclusively(self, function: Callable[..., _T], *arguments: Any) -> _T: ...
    def learn_one(
        self, x: Any, y: Any, sample_weight: float = 1.0, *, offset: float | None = None
    ) -> None: ...
