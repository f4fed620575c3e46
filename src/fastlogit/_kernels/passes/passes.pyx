"""Passes over the rows of a design, for batch fits and prediction, built once per instruction set.

A pass takes a tile of rows at a time, small enough to stay in cache from its logits, through
the link, to its share of the gradient and the curvature: X is read from memory once.

Start at `Sweep.add_rows` in sweep.pxi, which calls the other files in that order.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN, isfinite
from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from fastlogit._kernels.shared.simd cimport *

import numpy as np

cnp.import_array()

instruction_set = INSTRUCTION_SET.decode()

include "../shared/products.pxi"
include "log_likelihood.pxi"
include "elementwise.pxi"
include "tiles.pxi"
include "sparse_rows.pxi"
include "one_output.pxi"
include "linear_predictor.pxi"
include "many_outputs.pxi"
include "curvature.pxi"
include "diagonals.pxi"
include "response.pxi"
include "threads.pxi"
include "sweep.pxi"
include "dual_step.pxi"
include "dual_ascent.pxi"
include "copied_ascent.pxi"
include "moments.pxi"
include "row_products.pxi"
include "compensated.pxi"
include "many_logits.pxi"
include "predict.pxi"
include "strata.pxi"
include "absorbed.pxi"
include "sorted_levels.pxi"
