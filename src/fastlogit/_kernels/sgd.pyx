"""Learning one row at a time, built once per instruction set.

Epochs, `partial_fit` and `learn_one` differ only in how they load a row. All then call `step`.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport copysign, exp, fabs, log
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from fastlogit._kernels.row_reader cimport Row, RowReader
from fastlogit._kernels.rows cimport Layout, Rows, read_entries, read_index, read_real
from fastlogit._kernels.simd cimport *

import numpy as np

cnp.import_array()

include "runtime.pxi"
include "sgd_rules.pxi"
include "sgd_ftrl.pxi"
include "sgd_rows.pxi"
include "sgd_learner.pxi"
