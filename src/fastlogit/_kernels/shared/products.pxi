# Register-blocked matrix products, for Gram matrices, softmax logits and Cholesky.
#
# This file is included and not cimported, because a .pxd file can hold only inline functions.
# Needs only simd.pxd.

# Pointer types whose size carries a compile-time count, so that the loops below unroll.
cdef struct One:
    char[1] size
cdef struct Two:
    char[2] size
cdef struct Three:
    char[3] size
cdef struct Four:
    char[4] size
cdef struct Eight:
    char[8] size

ctypedef fused Height:
    One
    Two
    Three
    Four
    Eight

ctypedef fused Width:
    One
    Two
    Three

cdef enum:
    # Terms of the sum that are taken at once. A strip of `right` is then at most 24 kB, so it
    # stays in the first-level cache.
    DEPTH = 128


cdef struct Product:
    # out[i, j] += sum over p < depth of left[i, p] * right[p, j]. Strides count doubles.
    double* out
    Py_ssize_t out_stride
    const double* left
    Py_ssize_t left_stride
    Py_ssize_t left_step  # along p
    const double* right
    Py_ssize_t right_stride
    Py_ssize_t depth


cdef inline void product_block(
    const Product* product, Py_ssize_t row, Py_ssize_t column, Height* _height, Width* _width
) noexcept nogil:
    cdef vec[8][3] sums
    cdef vec[3] strip
    cdef vec factor
    cdef size_t i, j
    cdef Py_ssize_t _, left_stride = product.left_stride, out_stride = product.out_stride
    cdef const double* left = product.left + row * left_stride
    cdef const double* right = product.right + column
    cdef double* out = product.out + row * out_stride + column
    for i in range(sizeof(Height)):
        for j in range(sizeof(Width)):
            sums[i][j] = v_zero()
    for _ in range(product.depth):
        for j in range(sizeof(Width)):
            strip[j] = v_load(right + j * LANES)
        for i in range(sizeof(Height)):
            factor = v_set(left[i * left_stride])
            for j in range(sizeof(Width)):
                sums[i][j] = v_fma(factor, strip[j], sums[i][j])
        left += product.left_step
        right += product.right_stride
    for i in range(sizeof(Height)):
        for j in range(sizeof(Width)):
            v_store(out + j * LANES, v_add(v_load(out + j * LANES), sums[i][j]))
        out += out_stride


cdef void product_strip(
    const Product* product, Py_ssize_t row, Py_ssize_t stop, Py_ssize_t column, Width* width
) noexcept nogil:
    if REGISTERS == 32 or Width is One:
        while stop - row >= 8:
            product_block(product, row, column, <Eight*>NULL, width)
            row += 8
    while stop - row >= 4:
        product_block(product, row, column, <Four*>NULL, width)
        row += 4
    if stop - row == 3:
        product_block(product, row, column, <Three*>NULL, width)
    elif stop - row == 2:
        product_block(product, row, column, <Two*>NULL, width)
    elif stop - row == 1:
        product_block(product, row, column, <One*>NULL, width)


cdef void multiply_add(
    Product product, Py_ssize_t n_rows, Py_ssize_t n_columns, bint lower=False
) noexcept nogil:
    """out += left right. The rows of `out` and `right` need room for whole vectors.

    With `lower`, only the lower triangle is sure to be computed.
    """
    cdef Py_ssize_t row, column, n_vectors, remaining = product.depth
    while remaining > 0:
        product.depth = min(remaining, <Py_ssize_t>DEPTH)
        column = 0
        while column < n_columns:
            n_vectors = (n_columns - column + LANES - 1) // LANES
            n_vectors = 2 if n_vectors == 4 else min(3, n_vectors)
            row = column if lower else 0
            # Where a strip meets the diagonal, it widens a vector at a time.
            if lower and LANES > 2 and n_vectors > 1:
                product_strip(&product, row, row + LANES, column, <One*>NULL)
                row += LANES
                if n_vectors > 2:
                    product_strip(&product, row, row + LANES, column, <Two*>NULL)
                    row += LANES
            if n_vectors == 1:
                product_strip(&product, row, n_rows, column, <One*>NULL)
            elif n_vectors == 2:
                product_strip(&product, row, n_rows, column, <Two*>NULL)
            else:
                product_strip(&product, row, n_rows, column, <Three*>NULL)
            column += n_vectors * LANES
        product.left += product.depth * product.left_step
        product.right += product.depth * product.right_stride
        remaining -= product.depth


cdef inline void transpose(
    const double* given, Py_ssize_t given_stride, double* out, Py_ssize_t out_stride,
    Py_ssize_t n_rows, Py_ssize_t n_columns,
) noexcept nogil:
    """out = givenᵀ. It is fastest if both counts are multiples of LANES."""
    cdef Py_ssize_t row, column, at
    cdef Py_ssize_t whole_rows = n_rows - n_rows % LANES, whole = n_columns - n_columns % LANES
    cdef vec[LANES] square
    if n_rows == 1 and out_stride == 1 or n_columns == 1 and given_stride == 1:
        memcpy(out, given, n_rows * n_columns * sizeof(double))
        return
    for row from 0 <= row < whole_rows by LANES:
        for column from 0 <= column < whole by LANES:
            for at in range(LANES):
                square[at] = v_load(given + (row + at) * given_stride + column)
            v_transpose(square)
            for at in range(LANES):
                v_store(out + (column + at) * out_stride + row, square[at])
    for column in range(whole, n_columns):
        for row in range(whole_rows):
            out[column * out_stride + row] = given[row * given_stride + column]
    for row in range(whole_rows, n_rows):
        for column in range(n_columns):
            out[column * out_stride + row] = given[row * given_stride + column]
