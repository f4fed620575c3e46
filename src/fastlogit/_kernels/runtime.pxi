# What kernels need from the runtime: the GIL released, aligned memory, and new arrays.

cdef enum:
    LINE = 8  # doubles in a cache line


cdef extern from "Python.h":
    ctypedef struct PyThreadState
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState* state)


cdef inline PyThreadState* release_gil(double cost) noexcept:
    """Getting the GIL back can take 5 ms, so a short job keeps it."""
    return PyEval_SaveThread() if cost > 1e6 else NULL


cdef inline void regain_gil(PyThreadState* state) noexcept:
    if state != NULL:
        PyEval_RestoreThread(state)


cdef struct Arena:
    # Asked twice for the same pieces: first to learn the total, then to hand them out.
    void* memory
    double* start
    Py_ssize_t used


cdef inline double* take(Arena* arena, Py_ssize_t count) noexcept nogil:
    cdef double* piece = NULL if arena.start == NULL else arena.start + arena.used
    arena.used += (count + LINE - 1) // LINE * LINE + FENCE
    if piece != NULL:
        fence(arena.start + arena.used - FENCE)
    return piece


cdef inline double* take_zeros(Arena* arena, Py_ssize_t count) noexcept nogil:
    cdef double* piece = take(arena, count)
    if piece != NULL:
        clear(piece, count)
    return piece


cdef bint allocate(Arena* arena, bint zeros=False) noexcept nogil:
    """False if there is no memory."""
    cdef size_t size = (arena.used + LINE) * sizeof(double)
    arena.memory = calloc(size, 1) if zeros else malloc(size)
    arena.start = <double*>((<size_t>arena.memory + 63) & ~<size_t>63)
    arena.used = 0
    return arena.memory != NULL


cdef bint allocate_zeros(Arena* arena, Py_ssize_t count) noexcept nogil:
    take(arena, count)
    return allocate(arena, True)


cdef double* reserve_zeros(Arena* arena, Py_ssize_t count) except NULL:
    if not allocate_zeros(arena, count):
        raise MemoryError
    return arena.start


cdef inline void clear(double* values, Py_ssize_t count) noexcept nogil:
    memset(values, 0, count * sizeof(double))


cdef inline Py_ssize_t row_length(Py_ssize_t count) noexcept nogil:
    """Room for `count` values. Long rows get an odd number of lines, to spread over the cache."""
    if count <= 7 * LINE:
        return padded(count)
    return ((count + LINE - 1) // LINE | 1) * LINE


cdef inline cnp.ndarray new_array(
    int n_axes, cnp.npy_intp first, cnp.npy_intp second=0, cnp.npy_intp third=0
):
    cdef cnp.npy_intp[3] shape
    shape[0], shape[1], shape[2] = first, second, third
    return cnp.PyArray_EMPTY(n_axes, shape, cnp.NPY_DOUBLE, 0)


cdef inline double* doubles(cnp.ndarray array, Py_ssize_t count) except NULL:
    """The data of a small array, for a fifth of the price of a memoryview."""
    if (
        array is None
        or cnp.PyArray_TYPE(array) != cnp.NPY_DOUBLE
        or not cnp.PyArray_ISCARRAY_RO(array)
        or cnp.PyArray_SIZE(array) != count
    ):
        raise ValueError(f"Expected {count} contiguous float64 values.")
    return <double*>cnp.PyArray_DATA(array)
