from typing import Any, final

from fastlogit._serving.frozen_model import FrozenModel
from fastlogit._serving.linear_model import LinearModel
from fastlogit._serving.ranking import Catalog

OFFSET_NEEDED: str
UNDETERMINED: tuple[tuple[type[Warning], str], ...]

@final
class Scorer(FrozenModel):
    def __new__(cls, model: LinearModel) -> Scorer: ...
    @property
    def unseen(self) -> dict[str, int]: ...
    def __call__(self, row: Any, values: Any = None, *, offset: float | None = None) -> Any: ...
    def logit(self, row: Any, values: Any = None, *, offset: float | None = None) -> Any: ...
    def predict(
        self,
        row: Any,
        values: Any = None,
        *,
        threshold: float | None = None,
        offset: float | None = None,
    ) -> Any: ...
    def is_determined(self, row: Any, values: Any = None) -> bool: ...
    def catalog(
        self, items: Any, *, ids: Any = None, label: Any = None, offset: Any = None
    ) -> Catalog: ...
    def explain(
        self, row: Any, values: Any = None, *, offset: float | None = None
    ) -> dict[str, Any]: ...

def restore_scorer(state: dict[str, Any]) -> Scorer: ...
