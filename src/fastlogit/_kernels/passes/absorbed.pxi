# The loops of a logit with absorbed effects, over rows that are sorted by the first effect.
#
# `_sources/absorbed.py` states the problem and its arrays' shapes, and sorted_levels.pxi what each
# loop gives. A level of the first effect is a *group*, and belongs to the row range that holds its
# first row.
#
# Needs log_likelihood.pxi: Link, binary_loss; shared/products.pxi: DEPTH, Product, multiply_add.

from fastlogit._kernels.rows cimport Column, Layout, read_entries, read_real
from fastlogit._kernels.shared.runtime cimport clear

cdef enum:
    SORTED_TILE = 256  # rows whose values stay in the first-level cache between two loops

# For each unit of weight. A level whose rows are all certain then still has a finite Newton step.
# It is so small that, times the square of a huge value, it still holds no term back.
cdef double LEAST_CURVATURE = 1e-120


cdef struct Sorted:
    # What the passes work on; each sets only the fields that it needs. Loops copy it first, since a
    # vector store may alias anything, and the compiler would read fields again after each.
    Py_ssize_t n_rows, n_groups, n_others, n_levels, width
    const int64_t* starts
    const int32_t* others
    const Layout* layout
    const int64_t* order
    const double* coef
    const double* offset
    bint unit_weights
    double* z
    double* within
    double* by_level  # anchors, effects or slopes
    double* totals
    Link link  # over all the rows


ctypedef void (*SortedTask)(
    const Sorted* job, Py_ssize_t start, Py_ssize_t stop, double* space, double* sums
) noexcept nogil


cdef Py_ssize_t group_from(const Sorted* job, Py_ssize_t row) noexcept nogil:
    """The first group that starts at this row or later. Past the last row, there is none."""
    cdef Py_ssize_t middle, low = 0, high = job.n_groups
    while low < high:
        middle = (low + high) // 2
        if job.starts[middle] < row or row == job.n_rows:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline vec of_others(const Sorted* job, const double* values, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t at
    cdef vec total = v_zero()
    if job.n_others == 1:
        return v_load(values + job.others[row] * job.width)
    for at in range(row * job.n_others, (row + 1) * job.n_others):
        total = v_add(total, v_load(values + job.others[at] * job.width))
    return total


cdef inline void add_to_others(
    const Sorted* job, double* sums, Py_ssize_t row, vec value
) noexcept nogil:
    """`sums` has rows only for the other effects' levels."""
    cdef Py_ssize_t at
    cdef double* out
    if job.n_others == 1:
        out = sums + (job.others[row] - job.n_groups) * job.width
        v_store(out, v_add(v_load(out), value))
        return
    for at in range(row * job.n_others, (row + 1) * job.n_others):
        out = sums + (job.others[at] - job.n_groups) * job.width
        v_store(out, v_add(v_load(out), value))


cdef inline vec last_lane() noexcept nogil:
    cdef double[LANES] marks
    clear(marks, LANES)
    marks[LANES - 1] = 1
    return v_load(marks)


cdef void read_sorted(
    const Sorted* job, Py_ssize_t first, Py_ssize_t stop, double* space
) noexcept nogil:
    """Copy rows to z a column at a time, so that their cache misses overlap."""
    cdef const Layout* layout = job.layout
    cdef const int64_t* order = job.order
    cdef Py_ssize_t* terms = <Py_ssize_t*>(space + layout.most_entries)
    cdef Py_ssize_t row, at, width = job.width
    cdef Column column
    cdef double* z = job.z
    clear(z + first * width, (stop - first) * width)
    for at in range(layout.n_columns):
        column = layout.columns[at]
        for row in range(first, stop):
            z[row * width + column.term] = read_real(column.values, column.single, order[row])
    for row in range(first, stop if layout.matrix != NULL else first):
        for at in range(layout.n_terms):
            z[row * width + at] = read_real(
                layout.matrix + order[row] * layout.row_stride, layout.single, at
            )
    for row in range(first, stop if layout.most_entries else first):
        for at in range(read_entries(layout, order[row], terms, space)):
            z[row * width + terms[at]] += space[at]


cdef void add_differences(
    const Sorted* given, Py_ssize_t start, Py_ssize_t stop, double* space, double* squares
) noexcept nogil:
    cdef Sorted job = given[0]
    cdef Py_ssize_t group, first, last, row, at, width = job.width
    cdef Py_ssize_t read = job.starts[group_from(given, start)], end_group = group_from(given, stop)
    cdef vec anchor, value, total
    for group in range(group_from(given, start), end_group):
        first, last = job.starts[group], job.starts[group + 1]
        while read < last:
            read_sorted(given, read, min(read + SORTED_TILE, job.starts[end_group]), space)
            read += SORTED_TILE
        for at from 0 <= at < (width if first < last else 0) by LANES:
            anchor, total = v_load(job.z + first * width + at), v_zero()
            for row in range(first + 1, last):
                value = v_load(job.z + row * width + at)
                anchor = v_if_less(v_abs(value), v_abs(anchor), value, anchor)
            for row in range(first, last):
                value = v_sub(v_load(job.z + row * width + at), anchor)
                v_store(job.z + row * width + at, value)
                total = v_fma(value, value, total)
            v_store(job.by_level + group * width + at, anchor)
            v_store(squares + at, v_add(v_load(squares + at), total))


cdef inline vec row_product(const Sorted* job, Py_ssize_t row) noexcept nogil:
    cdef const double* z = job.z + row * job.width
    cdef Py_ssize_t at
    cdef vec total = v_mul(v_load(z), v_load(job.coef))
    for at from LANES <= at < job.width by LANES:
        total = v_fma(v_load(z + at), v_load(job.coef + at), total)
    return total


cdef void add_sorted_loss(
    const Sorted* given, Py_ssize_t start, Py_ssize_t stop, double* _space, double* loss
) noexcept nogil:
    """Set the logits and, if there is a target, the link's derivatives."""
    cdef Sorted job = given[0]
    cdef Link link
    cdef Py_ssize_t first, last, whole, row, at, group = max(group_from(given, start) - 1, 0)
    cdef double* logits = job.link.logits
    cdef double effect
    cdef vec[LANES] products
    for first from start <= first < stop by SORTED_TILE:
        last = min(first + SORTED_TILE, stop)
        whole = last - (last - first) % LANES
        for row from first <= row < whole by LANES:
            for at in range(LANES):
                products[at] = row_product(&job, row + at)
            v_store(logits + row, v_sum_each(products))
        for row in range(whole, last):
            logits[row] = v_sum(row_product(&job, row))
        while True:
            effect = job.by_level[group]
            for row in range(max(first, job.starts[group]), min(last, job.starts[group + 1])):
                logits[row] += effect
            if job.starts[group + 1] >= last:
                break
            group += 1
        for at in range(job.n_others):
            for row in range(first, last):
                logits[row] += job.by_level[job.others[row * job.n_others + at]]
        for row in range(first, last if job.offset != NULL else first):
            logits[row] += job.offset[row]
        if job.link.target == NULL:
            continue
        link.logits, link.target = logits + first, job.link.target + first
        link.weight, link.residual = job.link.weight + first, job.link.residual + first
        link.curvature = job.link.curvature + first
        loss[0] += binary_loss(&link, padded(last - first), True, job.unit_weights)
        for row in range(last - first):
            link.curvature[row] = max(link.curvature[row], LEAST_CURVATURE * link.weight[row])


cdef inline vec less_others(const Sorted* job, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return v_sub(
        v_load(job.z + row * job.width + column), of_others(job, job.by_level + column, row)
    )


cdef inline vec weighted_value(
    const Sorted* job, Py_ssize_t row, vec value, vec mark
) noexcept nogil:
    """h times the value, where the last column stands for residuals / h."""
    return v_fma(v_set(job.link.curvature[row]), value, v_mul(mark, v_set(job.link.residual[row])))


cdef inline vec group_mean(
    const Sorted* job, Py_ssize_t group, Py_ssize_t column, vec mark
) noexcept nogil:
    """Of z less the other effects' slopes. It also sets the group's total of h."""
    cdef Py_ssize_t row
    cdef double weight = 0
    cdef vec total = v_zero()
    for row in range(job.starts[group], job.starts[group + 1]):
        total = v_add(total, weighted_value(job, row, less_others(job, row, column), mark))
        weight += job.link.curvature[row]
    if job.totals != NULL:
        job.totals[group] = weight
    return v_mul(total, v_set(1 / weight if weight > 0 else 0))


cdef void add_equations(
    const Sorted* given, Py_ssize_t start, Py_ssize_t stop, double* _space, double* sums
) noexcept nogil:
    cdef Sorted job = given[0]
    cdef Py_ssize_t group, column, row, at
    cdef double* totals = sums + (job.n_levels - job.n_groups) * job.width
    cdef vec mean, value, mark, last = last_lane()
    for group in range(group_from(given, start), group_from(given, stop)):
        for column from 0 <= column < job.width by LANES:
            mark = last if column + LANES == job.width else v_zero()
            mean = group_mean(&job, group, column, mark)
            for row in range(job.starts[group], job.starts[group + 1]):
                prefetch(job.z + min(row + SORTED_TILE // 2, job.n_rows) * job.width + column)
                value = v_sub(less_others(&job, row, column), mean)
                add_to_others(&job, sums + column, row, weighted_value(&job, row, value, mark))
        for at in range(job.n_others):
            for row in range(job.starts[group], job.starts[group + 1]):
                totals[job.others[row * job.n_others + at] - job.n_groups] += (
                    job.link.curvature[row]
                )


cdef void add_schur_product(
    const Sorted* given, Py_ssize_t start, Py_ssize_t stop, double* _space, double* sums
) noexcept nogil:
    cdef Sorted job = given[0]
    cdef Py_ssize_t group, column, row
    cdef const double* h = job.link.curvature
    cdef vec mean, value
    for group in range(group_from(given, start), group_from(given, stop)):
        for column from 0 <= column < job.width by LANES:
            mean = v_zero()
            for row in range(job.starts[group], job.starts[group + 1]):
                value = of_others(&job, job.by_level + column, row)
                mean = v_add(mean, v_mul(v_set(h[row]), value))
            mean = v_mul(mean, v_set(1 / job.totals[group] if job.totals[group] > 0 else 0))
            for row in range(job.starts[group], job.starts[group + 1]):
                value = v_sub(of_others(&job, job.by_level + column, row), mean)
                add_to_others(&job, sums + column, row, v_mul(v_set(h[row]), value))


cdef void add_cross_products(
    const Sorted* job, const double* within, Py_ssize_t first, Py_ssize_t count, double* weighted,
    double* sums,
) noexcept nogil:
    """Of up to DEPTH rows from `first` on, which `within` holds."""
    cdef Py_ssize_t row, at, width = job.width, stride = width + LANES
    cdef const double* h = job.link.curvature + first
    cdef const double* residuals = job.link.residual + first
    cdef vec[LANES + 1] totals
    cdef vec value
    if width == LANES:  # All the sums fit in registers.
        for at in range(LANES + 1):
            totals[at] = v_zero()
        for row in range(count):
            value = v_load(within + row * LANES)
            totals[LANES] = v_fma(v_set(residuals[row]), value, totals[LANES])
            value = v_mul(value, v_set(h[row]))
            for at in range(LANES):
                totals[at] = v_fma(v_set(within[row * LANES + at]), value, totals[at])
        for at in range(LANES + 1):
            v_store(sums + at * LANES, v_add(v_load(sums + at * LANES), totals[at]))
        return
    for row in range(count):
        value = v_set(h[row])
        for at from 0 <= at < width by LANES:
            v_store(weighted + row * stride + at, v_mul(v_load(within + row * width + at), value))
        weighted[row * stride + width] = residuals[row]
    multiply_add(Product(sums, width, weighted, 1, stride, within, width, count), width + 1, width)


cdef inline void subtract_fit(
    const Sorted* job, Py_ssize_t group, Py_ssize_t first, Py_ssize_t stop, double* out
) noexcept nogil:
    """Some rows of a group's z, less the slopes of their levels."""
    cdef Py_ssize_t column, row
    cdef vec mean
    for column from 0 <= column < job.width by LANES:
        mean = v_load(job.by_level + group * job.width + column)
        for row in range(first, stop):
            prefetch(job.z + min(row + SORTED_TILE // 2, job.n_rows) * job.width + column)
            v_store(
                out + (row - first) * job.width + column, v_sub(less_others(job, row, column), mean)
            )


cdef void write_within(
    const Sorted* given, Py_ssize_t start, Py_ssize_t stop, double* _space, double* _sums
) noexcept nogil:
    cdef Sorted job = given[0]
    cdef Py_ssize_t group, first
    for group in range(group_from(given, start), group_from(given, stop)):
        first = job.starts[group]
        subtract_fit(&job, group, first, job.starts[group + 1], job.within + first * job.width)


cdef void add_projection(
    const Sorted* given, Py_ssize_t start, Py_ssize_t stop, double* within, double* sums
) noexcept nogil:
    """`within` collects DEPTH rows at a time, from row `done` on."""
    cdef Sorted job = given[0]
    cdef Py_ssize_t group, column, row, end, end_group = group_from(given, stop)
    cdef Py_ssize_t done = job.starts[group_from(given, start)]
    cdef double* weighted = within + DEPTH * job.width
    cdef vec mean, mark, last = last_lane()
    for group in range(group_from(given, start), end_group):
        for column from 0 <= column < job.width by LANES:
            mark = last if column + LANES == job.width else v_zero()
            mean = group_mean(&job, group, column, mark)
            v_store(job.by_level + group * job.width + column, mean)
        row = job.starts[group]
        while row < job.starts[group + 1]:
            end = min(job.starts[group + 1], done + DEPTH)
            subtract_fit(&job, group, row, end, within + (row - done) * job.width)
            row = end
            if row == done + DEPTH or row == job.starts[end_group]:
                add_cross_products(given, within, done, row - done, weighted, sums)
                done = row
