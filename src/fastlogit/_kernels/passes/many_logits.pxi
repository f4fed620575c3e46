# The logits of three or more classes for the rows of a matrix, where no backward half follows.
#
# A strip of up to three vectors of rows is centred and transposed in one step. Each coefficient
# then multiplies whole vectors of rows, so no lane is idle whatever the number of classes, and the
# loop has room to prefetch the next strip.
#
# Needs linear_predictor.pxi: Model, Workspace, intercept_at, dense_at; shared/products.pxi: Width.

from fastlogit._kernels.rows cimport Layout
from fastlogit._kernels.shared.runtime cimport row_length

ctypedef fused ClassCount:
    Two
    Three
    Four

cdef enum:
    MOST_CLASSES = 4  # whose sums for three vectors take 12 of the 16 registers


cdef struct RowStrip:
    double* values  # for each term, those of the strip's rows
    double* logits
    Py_ssize_t logit_stride
    size_t ahead  # the next address to prefetch
    size_t ahead_step  # in bytes, for each term of each block of classes


cdef inline void pack_strip(
    const Model* model, const real** rows, double* out, Py_ssize_t step
) noexcept nogil:
    """Centre one vector's worth of rows, and store each term's values `step` after the last's."""
    cdef Py_ssize_t term, at, n_terms = model.n_dense, whole = n_terms - n_terms % LANES
    cdef const double* center = model.center
    cdef vec[LANES] square
    for term from 0 <= term < n_terms by LANES:
        if term < whole:
            for at in range(LANES):
                square[at] = v_sub(v_read(rows[at] + term), v_load(center + term))
        else:
            for at in range(LANES):
                square[at] = v_sub(
                    v_read_part(rows[at] + term, n_terms - term), v_load(center + term)
                )
        v_transpose(square)
        for at in range(LANES):
            v_store(out + (term + at) * step, square[at])


cdef inline void multiply_classes(
    const Model* model, RowStrip* strip, Py_ssize_t first, ClassCount* _classes, Width* _vectors
) noexcept nogil:
    cdef vec[MOST_CLASSES][3] sums
    cdef vec[3] values
    cdef vec factor
    cdef size_t i, j, ahead = strip.ahead, ahead_step = strip.ahead_step
    cdef Py_ssize_t term, stride = row_length(model.n_dense)
    cdef const double* coef = model.coef + dense_at(model) + first * stride
    cdef const double* given = strip.values
    for i in range(sizeof(ClassCount)):
        for j in range(sizeof(Width)):
            sums[i][j] = v_zero()
    for term in range(model.n_dense):
        prefetch(<const void*>ahead)
        for j in range(sizeof(Width)):
            values[j] = v_load(given + j * LANES)
        for i in range(sizeof(ClassCount)):
            factor = v_set(coef[i * stride + term])
            for j in range(sizeof(Width)):
                sums[i][j] = v_fma(factor, values[j], sums[i][j])
        given += sizeof(Width) * LANES
        ahead += ahead_step
    strip.ahead = ahead
    for i in range(sizeof(ClassCount)):
        factor = v_set(model.coef[intercept_at(model) + first + i])
        for j in range(sizeof(Width)):
            v_store(
                strip.logits + (first + i) * strip.logit_stride + j * LANES,
                v_add(sums[i][j], factor),
            )


cdef void forward_strip(
    const Model* model, RowStrip* strip, const Py_ssize_t* rows, Width* vectors
) noexcept nogil:
    cdef const Layout* layout = model.layout
    cdef const char* starts[LANES]
    cdef Py_ssize_t at, row, count, first = 0, n_rows = sizeof(Width) * LANES
    for at from 0 <= at < n_rows by LANES:
        for row in range(LANES):
            starts[row] = layout.matrix + rows[at + row] * layout.row_stride
        if layout.single:
            pack_strip(model, <const float**>starts, strip.values + at, n_rows)
        else:
            pack_strip(model, <const double**>starts, strip.values + at, n_rows)
    # The blocks are of even sizes, since one with few sums would wait for its additions.
    for at in range((model.n_outputs + MOST_CLASSES - 1) // MOST_CLASSES, 0, -1):
        count = (model.n_outputs - first) // at
        if count == 4:
            multiply_classes(model, strip, first, <Four*>NULL, vectors)
        elif count == 3:
            multiply_classes(model, strip, first, <Three*>NULL, vectors)
        else:
            multiply_classes(model, strip, first, <Two*>NULL, vectors)
        first += count


cdef void forward_many(const Model* model, Workspace* work) noexcept nogil:
    """Set the link's logits, for two outputs or more."""
    cdef const Layout* layout = model.layout
    cdef const Py_ssize_t* rows = work.tile.rows
    cdef Py_ssize_t at, size = work.tile.size, row_bytes = 4 if layout.single else 8
    cdef Py_ssize_t n_blocks = (model.n_outputs + MOST_CLASSES - 1) // MOST_CLASSES
    cdef RowStrip strip
    strip.values, strip.logit_stride, strip.ahead_step = work.packed, work.link.stride, 0
    if work.tile.consecutive and layout.row_stride == model.n_dense * row_bytes:
        strip.ahead_step = (3 * LANES * row_bytes + n_blocks - 1) // n_blocks
    for at from 0 <= at < size by 3 * LANES:
        strip.logits = work.link.logits + at
        strip.ahead = <size_t>layout.matrix + (rows[at] + 3 * LANES) * layout.row_stride
        if size - at == LANES:
            forward_strip(model, &strip, rows + at, <One*>NULL)
        elif size - at == 2 * LANES:
            forward_strip(model, &strip, rows + at, <Two*>NULL)
        else:
            forward_strip(model, &strip, rows + at, <Three*>NULL)
