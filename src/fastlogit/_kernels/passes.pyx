"""The vectorised kernels of batch fits and prediction, built once per instruction set.

A pass takes a tile of rows at a time, small enough to stay in cache from its logits, through
the link, to its share of the gradient and the curvature: X is read from memory once.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from fastlogit._kernels.rows cimport Column, Factor, Layout, Rows, index, read_entries
from fastlogit._kernels.simd cimport *

import numpy as np

from fastlogit._kernels.cores import count_threads

cnp.import_array()

instruction_set = INSTRUCTION_SET.decode()

include "runtime.pxi"
include "products.pxi"
include "algebra.pxi"
include "coordinates.pxi"
include "diagonal.pxi"
include "cholesky.pxi"
include "lasso.pxi"
include "link.pxi"
include "tiles.pxi"
include "sparse_rows.pxi"
include "one_output.pxi"
include "linear.pxi"
include "many_outputs.pxi"
include "curvature.pxi"
include "response.pxi"
include "lanes.pxi"
include "sweep.pxi"
include "predict.pxi"
