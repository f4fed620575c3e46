from collections.abc import Callable, Collection, Iterable
from typing import Any, final

from fastlogit._typing import Floats, Indices

@final
class ShardedDict: ...

@final
class Additions:
    most_levels: int
    def __new__(cls, schema: Any, most_terms: int) -> Additions: ...
    @property
    def levels(self) -> list[list[Any]]: ...
    @property
    def n_levels(self) -> int: ...
    @property
    def n_terms(self) -> int: ...
    @property
    def n_changes(self) -> int: ...
    def mark(self) -> dict[str, int]: ...
    def undo(self, mark: dict[str, int]) -> None: ...
    def terms_of(self, product: int) -> tuple[list[int], bytes]: ...

@final
class RowReader:
    schema: Any
    n_features: int
    n_terms: int
    is_plain: bool
    def __new__(
        cls,
        schema: Any,
        as_level: Callable[[Any], Any],
        additions: Additions | None = None,
        adds: bool = False,
    ) -> RowReader: ...
    def entries(self, x: Any) -> tuple[Indices | None, Floats]: ...
    def describe(self, term: int) -> str: ...
    def read_rows(
        self,
        rows: Iterable[Any],
        unseen: dict[int, dict[Any, None]] | None = None,
        counts: dict[str, int] | None = None,
        first_row: int = 0,
    ) -> tuple[Floats, Indices, Indices]: ...

def refuse_renamed(fields: Collection[Any], names: Iterable[str]) -> None: ...
