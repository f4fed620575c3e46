# What kernels need from the runtime: the GIL released, aligned scratch memory, and new arrays.

cimport cython
cimport numpy as cnp
from libc.stdlib cimport calloc, malloc
from libc.string cimport memset

from fastlogit._kernels.shared.simd cimport FENCE, fence, padded


cdef enum:
    CACHE_LINE = 8  # doubles in a cache line of 64 bytes


cdef extern from "Python.h":
    ctypedef struct PyThreadState
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState* state)


cdef inline PyThreadState* release_gil(double cost) noexcept:
    """Release the GIL for a job of over 0.1 ms, where `cost` is in units of 0.1 ns.

    A shorter job keeps it, because getting it back can take Python's switch interval of 5 ms.
    """
    return PyEval_SaveThread() if cost > 1e6 else NULL


cdef inline void regain_gil(PyThreadState* state) noexcept:
    if state != NULL:
        PyEval_RestoreThread(state)


cdef inline Py_ssize_t whole_cache_lines(Py_ssize_t count) noexcept nogil:
    """`count` doubles, rounded up to whole cache lines."""
    return (count + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE


cdef struct Arena:
    # One allocation that is cut into aligned pieces. The caller asks for the same pieces twice:
    # before `allocate`, to count the total, and after it, to get their addresses.
    void* memory
    double* start
    Py_ssize_t used


cdef inline double* take(Arena* arena, Py_ssize_t count) noexcept nogil:
    cdef double* piece = NULL if arena.start == NULL else arena.start + arena.used
    arena.used += whole_cache_lines(count) + FENCE
    if piece != NULL:
        fence(arena.start + arena.used - FENCE)
    return piece


cdef inline double* take_zeros(Arena* arena, Py_ssize_t count) noexcept nogil:
    cdef double* piece = take(arena, count)
    if piece != NULL:
        clear(piece, count)
    return piece


cdef inline bint allocate(Arena* arena, bint zeros=False) noexcept nogil:
    """Allocate what has been counted. Returns False if there is no memory."""
    cdef size_t size = (arena.used + CACHE_LINE) * sizeof(double)
    arena.memory = calloc(size, 1) if zeros else malloc(size)
    arena.start = <double*>((<size_t>arena.memory + 63) & ~<size_t>63)
    arena.used = 0
    return arena.memory != NULL


cdef inline bint allocate_zeros(Arena* arena, Py_ssize_t count) noexcept nogil:
    take(arena, count)
    return allocate(arena, True)


cdef inline double* reserve_zeros(Arena* arena, Py_ssize_t count) except NULL:
    if not allocate_zeros(arena, count):
        raise MemoryError
    return arena.start


cdef inline void clear(double* values, Py_ssize_t count) noexcept nogil:
    memset(values, 0, count * sizeof(double))


cdef inline Py_ssize_t row_length(Py_ssize_t count) noexcept nogil:
    """The stride of a matrix whose rows have `count` values.

    A long row gets an odd number of cache lines, so that a column does not fall in one cache set.
    """
    if count <= 7 * CACHE_LINE:
        return padded(count)
    return ((count + CACHE_LINE - 1) // CACHE_LINE | 1) * CACHE_LINE


cdef inline cnp.ndarray new_array(
    int n_axes, cnp.npy_intp first, cnp.npy_intp second=0, cnp.npy_intp third=0
):
    cdef cnp.npy_intp[3] shape
    shape[0], shape[1], shape[2] = first, second, third
    return cnp.PyArray_EMPTY(n_axes, shape, cnp.NPY_DOUBLE, 0)


cdef inline double* data_of(cnp.ndarray array) noexcept:
    """The values of an array that `new_array` made, which need no check."""
    return <double*>cnp.PyArray_DATA(array)


cdef inline double* vector_data(const double[::1] view, Py_ssize_t count) except NULL:
    """The values of a vector that must have `count` of them."""
    if view is None or view.shape[0] != count:
        raise ValueError(f"Expected {count} contiguous float64 values.")
    with cython.boundscheck(False):  # an empty vector has an address too
        return <double*>&view[0]


cdef inline double* square_data(const double[:, ::1] view, Py_ssize_t size) except NULL:
    """The values of a matrix that must be `size` by `size`."""
    if view is None or view.shape[0] != size or view.shape[1] != size:
        raise ValueError(f"Expected a contiguous float64 matrix of {size} by {size}.")
    with cython.boundscheck(False):
        return <double*>&view[0, 0]


cdef inline double* stack_data(
    const double[:, :, ::1] view, Py_ssize_t count, Py_ssize_t n_rows, Py_ssize_t n_columns
) except NULL:
    """The values of an array that must hold `count` matrices of this shape."""
    if (
        view is None
        or view.shape[0] != count
        or view.shape[1] != n_rows
        or view.shape[2] != n_columns
    ):
        raise ValueError(f"Expected {count} contiguous matrices of {n_rows} by {n_columns}.")
    with cython.boundscheck(False):
        return <double*>&view[0, 0, 0]


cdef inline double* doubles(cnp.ndarray array, Py_ssize_t count) except NULL:
    """As `vector_data`, for the one-row path, where a memoryview costs more than the work."""
    if (
        array is None
        or cnp.PyArray_TYPE(array) != cnp.NPY_DOUBLE
        or not cnp.PyArray_ISCARRAY_RO(array)
        or cnp.PyArray_SIZE(array) != count
    ):
        raise ValueError(f"Expected {count} contiguous float64 values.")
    return <double*>cnp.PyArray_DATA(array)
