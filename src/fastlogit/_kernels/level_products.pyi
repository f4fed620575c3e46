from fastlogit._kernels.rows import Rows
from fastlogit._typing import Floats

def add_level_products(rows: Rows, center: Floats, matrix: Floats, out: Floats) -> None: ...
