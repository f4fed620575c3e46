from typing import Any, Self

from fastlogit._serving.linear_model import LinearModel

UNDETERMINED: tuple[tuple[type[Warning], str], ...]

class FrozenModel:
    def __new__(cls, model: LinearModel) -> Self: ...
    @property
    def classes(self) -> tuple[Any, ...]: ...
    @property
    def model(self) -> LinearModel: ...
