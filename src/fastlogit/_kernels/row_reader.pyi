from collections.abc import Callable
from typing import Any, final

from fastlogit._typing import Codes

@final
class RowReader:
    schema: Any
    n_features: int
    n_terms: int
    is_plain: bool
    def __new__(cls, schema: Any, as_level: Callable[[Any], Any]) -> RowReader: ...
    def entries(self, x: Any) -> tuple[list[int], list[float]]: ...
    def unseen(self, x: Any) -> tuple[dict[int, list[Any]], dict[int, Codes]]: ...
