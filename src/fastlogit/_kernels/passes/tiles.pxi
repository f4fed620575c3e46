# Chooses the rows of a tile, prefetches later ones, and copies dense terms out as centred float64.
#
# A tile is the run of rows that a pass works on at once. Needs no other file of this folder.

from fastlogit._kernels.rows cimport Column, Layout, read_index


cdef enum:
    FEW_COLUMNS = 48  # up to this many, three tiles fit in the first-level cache
    CACHED_VALUES = 65536  # doubles in a second-level cache of 512 kB
    GROUP = 8  # rows that share one walk along the coefficients; tiles are padded to it


cdef struct Tile:
    Py_ssize_t count
    Py_ssize_t size  # `count` in whole groups; the last row fills the rest
    Py_ssize_t* rows  # then, up to `2 * size`, rows to prefetch
    bint consecutive  # rows[i] == rows[0] + i up to `size`


cdef void choose_rows(
    const Layout* layout, Tile* tile, const int64_t* subset, Py_ssize_t start, Py_ssize_t most,
    Py_ssize_t stop,
) noexcept nogil:
    cdef Py_ssize_t count = min(most, stop - start)
    if layout.n_columns and count > GROUP:
        count -= count % GROUP  # a ragged tile's columns must be copied, so keep it small
    cdef Py_ssize_t at, size = (count + GROUP - 1) // GROUP * GROUP
    cdef Py_ssize_t* rows = tile.rows
    tile.count, tile.size = count, size
    tile.consecutive = subset == NULL and count == size
    # Memory answers too slowly for the very next tile, so prefetch the one after it.
    for at in range(size):
        rows[at] = start + at
        rows[size + at] = start + 2 * size + at
    if start + 3 * size > stop:
        for at in range(2 * size):
            rows[at] = min(rows[at], stop - 1)
    if subset != NULL:
        for at in range(2 * size):
            rows[at] = subset[rows[at]]


cdef inline void fetch_rows(
    const Layout* layout, const Tile* tile, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """Prefetch rows of a matrix. After 1 kB of a row, the hardware prefetcher takes over."""
    cdef Py_ssize_t at, byte, length = min(1024, layout.n_terms * (4 if layout.single else 8))
    cdef const char* row
    if tile.consecutive and layout.row_stride < 64:  # several rows to a cache line
        prefetch(layout.matrix + tile.rows[tile.size + first] * layout.row_stride)
        return
    for at in range(count):
        row = layout.matrix + tile.rows[tile.size + first + at] * layout.row_stride
        for byte in range(0, length, 64):
            prefetch(row + byte)


cdef inline void fetch_entries(
    const Layout* layout, Py_ssize_t row, Py_ssize_t count
) noexcept nogil:
    """Prefetch some rows of a CSR matrix, up to where the hardware prefetcher takes over."""
    cdef Py_ssize_t entry, first = read_index(layout.indptr, layout.wide_indices, row)
    cdef Py_ssize_t stop = read_index(layout.indptr, layout.wide_indices, row + count)
    for entry from first <= entry < min(stop, first + 128) + 7 by 8:
        prefetch(layout.values + entry * (4 if layout.single else 8))
        prefetch(layout.indices + entry * (8 if layout.wide_indices else 4))


cdef void fetch_terms(
    const Layout* layout, const Tile* tile, const double* table, Py_ssize_t width
) noexcept nogil:
    """Prefetch what the tile's levels will touch in a large table of `width` values a term.

    An update of a level may have to wait for the one before it, but these reads all overlap.
    """
    cdef const int32_t* terms
    cdef Py_ssize_t slot, at
    for slot in range(layout.n_factors if layout.n_terms * width > CACHED_VALUES else 0):
        terms = layout.factors[slot].terms
        for at in range(tile.count):
            prefetch(table + terms[tile.rows[at]] * width)


cdef inline void fetch_levels(const Tile* tile, const int32_t* terms) noexcept nogil:
    """Prefetch a factor's later rows. The hardware cannot follow the runs of dozens of factors."""
    cdef Py_ssize_t at
    for at from tile.size <= at < 2 * tile.size by 16:
        prefetch(terms + tile.rows[at])


cdef inline void gather(
    const Tile* tile, const real* values, double center, double* out, Py_ssize_t step
) noexcept nogil:
    cdef Py_ssize_t at, size = tile.size
    cdef const Py_ssize_t* rows = tile.rows
    if tile.consecutive and step == 1:
        values += rows[0]
        for at from 0 <= at < size by LANES:
            v_store(out + at, v_sub(v_read(values + at), v_set(center)))
    elif tile.consecutive:
        values += rows[0]
        for at in range(size):
            out[at * step] = values[at] - center
    else:
        for at in range(size):
            out[at * step] = values[rows[at]] - center


cdef inline void gather_column(
    const Tile* tile, const Column* column, double center, double* out, Py_ssize_t step
) noexcept nogil:
    cdef Py_ssize_t at, width = 4 if column.single else 8
    for at from tile.size <= at < (tile.size if tile.consecutive else 2 * tile.size) by GROUP:
        prefetch(column.values + tile.rows[at] * width)
    if column.single:
        gather(tile, <const float*>column.values, center, out, step)
    else:
        gather(tile, <const double*>column.values, center, out, step)


cdef void pack_rows_as(
    const Layout* layout, const Tile* tile, const double* center, const Py_ssize_t* terms,
    Py_ssize_t count, double* out, Py_ssize_t stride, real* _type,
) noexcept nogil:
    cdef Py_ssize_t at, slot, whole = count - count % LANES
    cdef const real* row
    for at in range(tile.size):
        row = <const real*>(layout.matrix + tile.rows[at] * layout.row_stride)
        if count < layout.n_terms:
            for slot in range(count):
                out[slot] = row[terms[slot]] - center[terms[slot]]
        else:
            if terms == NULL:
                fetch_rows(layout, tile, at, 1)
            for slot from 0 <= slot < whole by LANES:
                v_store(out + slot, v_sub(v_read(row + slot), v_load(center + slot)))
            if whole < count:
                v_store(
                    out + whole,
                    v_sub(v_read_part(row + whole, count - whole), v_load(center + whole)),
                )
        out += stride


cdef void pack_rows(
    const Layout* layout, const Tile* tile, const double* center, const Py_ssize_t* terms,
    Py_ssize_t count, double* out, Py_ssize_t stride,
) noexcept nogil:
    """Copy `count` terms of a matrix's rows. Without `terms`, all of them, and prefetch."""
    if layout.single:
        pack_rows_as(layout, tile, center, terms, count, out, stride, <float*>NULL)
    else:
        pack_rows_as(layout, tile, center, terms, count, out, stride, <double*>NULL)
