"""Stochastic gradient descent, built once per instruction set.

Epochs, `partial_fit` and `learn_one` differ only in how they load a row. All then call `step` in
rules.pxi. The loop over the rows of a batch is `run_steps` in loop.pxi.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_get_thread_ident
from libc.math cimport copysign, exp, fabs, log
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from fastlogit._kernels.shared.simd cimport *

from collections.abc import Mapping

import numpy as np

cnp.import_array()

include "rules.pxi"
include "influence.pxi"
include "ftrl.pxi"
include "loop.pxi"
include "learner.pxi"
include "events.pxi"
