"""The compiled kernels.

passes/     Passes over the rows of a design. The loss and its derivatives are in
            log_likelihood.pxi, the loop that sums them is in sweep.pxi, and prediction is in
            predict.pxi.
linalg/     Linear algebra on θ and its curvature: vector arithmetic, L-BFGS's two loops, Cholesky,
            the diagonal preconditioner, and the lasso's solvers, on a Hessian or on columns.
sgd/        Stochastic gradient descent. The loop over rows is in loop.pxi.
shared/     What those three compile in: SIMD, scratch memory, and vector and matrix products.
rows        A design's buffers as C pointers, for the passes and for SGD.
row_reader  One row of Python values as terms, for the scorer and for `learn_one`.
encode/     Labels and categories as integer codes, and checks of the user's arrays.
factors     Categoricals in a one-hot matrix, and those that are nested in others.
level_products  The categoricals' part in the variance of each row's logits.
repeats     Equal rows, and terms that repeat y.
sparsity, transposed  Copies of a design without its zeros, or by column.
grouping    Rows sorted by group: counts, cluster sums, and the regression on absorbed effects.
incidence   The steps that count the free parameters of three or more absorbed effects.
cpu, cores  The instruction sets and the number of threads that this machine offers.

Each folder but shared/ is one extension module. Its .pyx file includes the .pxi files
beside it, so that the C compiler can inline across them, and each .pxi file opens by naming what
it needs from the others.

Those three, `encode` and `grouping` are built once per instruction set, as `passes_avx2` and so on.
Importing the plain name gives the build that is chosen here.
"""

import os
from importlib import import_module
from types import ModuleType

from fastlogit._kernels.cpu import instruction_sets

AVAILABLE = instruction_sets()
CHOSEN = os.environ.get("FASTLOGIT_SIMD") or AVAILABLE[-1]
if CHOSEN not in AVAILABLE:
    raise ImportError(f"FASTLOGIT_SIMD is {CHOSEN!r}, but this CPU runs {', '.join(AVAILABLE)}.")


def load(name: str, instruction_set: str = CHOSEN) -> ModuleType:
    """One build of a vectorised module, given its dotted name."""
    return import_module(f"{name}_{instruction_set}")
