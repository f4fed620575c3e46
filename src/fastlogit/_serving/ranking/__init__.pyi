from collections.abc import Iterable
from typing import Any, SupportsIndex, final

from fastlogit._serving.frozen_model import FrozenModel
from fastlogit._typing import Floats

UNDETERMINED: tuple[tuple[type[Warning], str], ...]

@final
class Catalog:
    def __new__(
        cls,
        scorer: FrozenModel,
        player: FrozenModel,
        item_logits: Floats,
        crosses: tuple[Any, ...],
        ids: tuple[Any, ...] | None,
        label: int,
        numbers: dict[str, Floats] | None = None,
    ) -> Catalog: ...
    @property
    def ids(self) -> tuple[Any, ...] | None: ...
    def __len__(self) -> int: ...
    def top(
        self,
        player: Any,
        k: SupportsIndex = 5,
        exclude: Iterable[Any] | None = None,
        *,
        among: Iterable[Any] | None = None,
        value: Any = None,
    ) -> list[tuple[Any, float]]: ...

def restore_catalog(state: dict[str, Any]) -> Catalog: ...
