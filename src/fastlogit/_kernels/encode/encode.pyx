"""The loops that read the user's columns: labels and levels as codes, and checks of arrays.

The vectors may have any dtype, including strings and objects, which no typed memoryview can
describe. So this module reads the dtype through NumPy's C API and then picks a typed loop.
"""

cimport cython
cimport numpy as cnp
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.dict cimport PyDict_GetItemWithError
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_AsDouble, PyFloat_CheckExact
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.float cimport FLT_MAX
from libc.math cimport NAN
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcmp, memcpy, memset

import numpy as np

cnp.import_array()

cdef enum:
    MOST_CLASSES = 1000  # the most that a model may have; labels below it index a table
    BLOCK_ROWS = 4096  # rows between two chances to stop early; the loop within has no branch
    RECENT_BITS = 9  # 2 to this many objects are remembered by address, in 6 kB of the stack


cdef inline cnp.ndarray _empty(cnp.npy_intp size, int type_number):
    return cnp.PyArray_EMPTY(1, &size, type_number, 0)


include "labels.pxi"
include "codes.pxi"
include "texts.pxi"
include "arrays.pxi"
