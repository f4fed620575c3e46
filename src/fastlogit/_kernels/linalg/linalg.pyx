"""Linear algebra on θ and its curvature, built once per instruction set.

The solvers call these in place of NumPy, whose calls cost more than the arithmetic on a small
problem, and whose BLAS starts threads that compete with those of the passes.

θ is flat. It holds `n_outputs` rows of `width = 1 + n_terms` parameters, and each row starts with
its intercept. Two classes have one output; more classes have one output each.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.stdlib cimport free
from libc.string cimport memcpy

from fastlogit._kernels.shared.simd cimport *

import numpy as np

cnp.import_array()

include "../shared/products.pxi"
include "../passes/log_likelihood.pxi"
include "algebra.pxi"
include "coordinates.pxi"
include "cholesky.pxi"
include "penalty.pxi"
include "diagonal.pxi"
include "woodbury.pxi"
include "row_system.pxi"
include "lasso.pxi"
include "column_model.pxi"
include "lasso_fit.pxi"
include "sparse_lasso.pxi"
