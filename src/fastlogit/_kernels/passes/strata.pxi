# The conditional log-likelihood and its derivatives, summed over strata.
#
# A stratum has n rows, of which the first m are its events. With z a row's terms less those of the
# first row, and T(S) the sum of z over a set S of m rows, each set has a chance ∝ exp(θ · T(S)):
#
#     loss = -log P(the events)      gradient = E T - T(the events)      Hessian = Var T
#
# Taking differences first keeps the digits of raw columns, and leaves exact zeros in a column that
# does not vary. A stratum is packed densely over the terms that its rows hold, which are few even
# if the design has thousands of levels.
#
# Needs threads.pxi: Pass, Scratch; sweep.pxi: all_finite; shared/products.pxi: Product,
# multiply_add.

from libc.math cimport INFINITY, exp, fabs, log, log1p
from libc.stdlib cimport qsort

from fastlogit._kernels.rows cimport Column, Layout, Rows, read_entries, read_real
from fastlogit._kernels.shared.runtime cimport (
    CACHE_LINE, Arena, clear, take, take_zeros, vector_data,
)
from fastlogit._kernels.shared.vectors cimport add_vectors

# Ratios of two odds within e^±300 are within the range of float64, and a row beyond is certain.
cdef double MOST_LOG_ODDS = 300


cdef enum Spread:  # what is summed of Var T
    NO_SPREAD
    SPREAD_DIAGONAL
    SPREAD_MATRIX
    SPREAD_PRODUCT  # its product with a direction


cdef struct Stratum:
    Py_ssize_t n_rows, n_events
    Py_ssize_t width, stride  # the terms that it holds, and that count in whole vectors
    int64_t* open_rows  # see `drop_certain`
    Py_ssize_t* terms
    Py_ssize_t* slots  # for each term of the design, 1 + its place in `terms`, or 0
    double* z
    double* weighted
    double* logits
    double* odds
    double* coef
    double* direction
    double* gradient
    double* difference
    double* ratios  # this and the next two have an entry for each number of events
    double* means
    double* spreads


cdef inline Py_ssize_t spread_size(Spread kind, Py_ssize_t width) noexcept nogil:
    if kind == NO_SPREAD:
        return 0
    return padded(width) * (width if kind == SPREAD_MATRIX else 1)


cdef inline double dot_vectors(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t at
    cdef vec total = v_zero()
    for at from 0 <= at < count by LANES:
        total = v_fma(v_load(a + at), v_load(b + at), total)
    return v_sum(total)


cdef inline void copy_padded(const real* values, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t at, whole = count - count % LANES
    for at from 0 <= at < whole by LANES:
        v_store(out + at, v_read(values + at))
    if whole < count:
        v_store(out + whole, v_read_part(values + whole, count - whole))


cdef inline void add_spread(
    const Stratum* s, Spread kind, double factor, const double* z, double* out
) noexcept nogil:
    """Add `factor` times z zᵀ, in the form that `kind` asks for."""
    cdef Py_ssize_t at
    if kind == SPREAD_PRODUCT:
        add_vectors(out, factor * dot_vectors(z, s.direction, s.stride), z, s.stride)
    elif kind == SPREAD_DIAGONAL:
        for at in range(s.width):
            out[at] += factor * z[at] * z[at]
    elif kind == SPREAD_MATRIX:
        for at in range(s.width):
            add_vectors(out + at * s.stride, factor * z[at], z, at + 1)


cdef double one_event(
    Stratum* s, Spread kind, double weight, double* spread, double* softness
) noexcept nogil:
    """The loss of a softmax. Sets the gradient, and adds `weight` times Var T to `spread`."""
    cdef Py_ssize_t row, at, n_rows = s.n_rows, stride = s.stride
    cdef double top = 0, rest = 0, least = 1, share
    cdef vec mean, centred
    cdef Product product
    # A vector store may alias anything, so the compiler would read the fields again after each.
    cdef double* z = s.z
    cdef double* weighted = s.weighted
    cdef double* odds = s.odds
    cdef const double* logits = s.logits
    for row in range(n_rows):
        top = max(top, logits[row])
    for row from 0 <= row < n_rows by LANES:
        v_store(odds + row, v_exp(v_sub(v_load(logits + row), v_set(top))))
    for row in range(1, n_rows):
        rest += odds[row]
        least = min(least, odds[row])
    share = 1 / (odds[0] + rest)
    softness[0] += 1 / max(weight * share * min(least, odds[0]), 1e-100)
    for at from 0 <= at < stride by LANES:
        mean = v_zero()
        for row in range(1, n_rows):
            mean = v_fma(v_set(odds[row]), v_load(z + row * stride + at), mean)
        mean = v_mul(mean, v_set(share))
        v_store(s.gradient + at, mean)
        for row in range(n_rows if kind != NO_SPREAD else 0):
            centred = v_sub(v_load(z + row * stride + at), mean)
            v_store(z + row * stride + at, centred)
            v_store(
                weighted + row * stride + at, v_mul(centred, v_set(weight * share * odds[row]))
            )
    if kind == SPREAD_MATRIX:
        product.out, product.out_stride, product.depth = spread, stride, n_rows
        product.left, product.left_stride, product.left_step = weighted, 1, stride
        product.right, product.right_stride = z, stride
        multiply_add(product, s.width, s.width, True)
    elif kind != NO_SPREAD:
        for row in range(n_rows):
            add_spread(s, kind, weight * share * odds[row], z + row * stride, spread)
    return log1p(rest) if top == 0 else top + log(odds[0] + rest)


cdef int descending(const void* a, const void* b) noexcept nogil:
    cdef double first = (<const double*>a)[0], second = (<const double*>b)[0]
    return (first < second) - (first > second)


cdef double bounded_odds(Stratum* s) noexcept nogil:
    """Set the odds against the m-th likeliest row. Returns the loss that their bounds cut off."""
    cdef Py_ssize_t row
    cdef double logit, bounded, excess = 0
    memcpy(s.odds, s.logits, s.n_rows * sizeof(double))
    qsort(s.odds, s.n_rows, sizeof(double), descending)
    cdef double middle = s.odds[s.n_events - 1]
    for row in range(s.n_rows):
        logit = s.logits[row] - middle
        bounded = max(-MOST_LOG_ODDS, min(logit, MOST_LOG_ODDS))
        excess += max(0.0, bounded - logit if row < s.n_events else logit - bounded)
        s.odds[row] = exp(bounded)
    return excess


cdef double several_events(Stratum* s, Spread kind, double weight, double* spread) noexcept nogil:
    """As `one_event`, by the recursion of Gail, Lubin and Rubinstein (1981) over the rows.

    For k events among the rows so far, it keeps E T, Var T, and the ratio of the sum of the sets'
    odds to that for k - 1. Each update mixes two distributions, so nothing overflows or cancels.
    """
    cdef Py_ssize_t row, k, at, m = s.n_events, stride = s.stride
    cdef Py_ssize_t size = spread_size(kind, s.width)
    cdef double odds, taken, left, loss = bounded_odds(s)
    cdef double* mean
    cdef double* variance
    clear(s.ratios, m + 1)
    clear(s.means, (m + 1) * stride)
    clear(s.spreads, (m + 1) * size)
    clear(s.gradient, stride)
    s.ratios[0] = INFINITY
    for row in range(s.n_rows - 1, -1, -1):
        odds = s.odds[row]
        for k in range(min(m, s.n_rows - row), max(0, m - row - 1), -1):
            taken, left = odds / (s.ratios[k] + odds), s.ratios[k] / (s.ratios[k] + odds)
            mean, variance = s.means + k * stride, s.spreads + k * size
            for at in range(stride):
                s.difference[at] = s.z[row * stride + at] + mean[at - stride] - mean[at]
            add_vectors(mean, taken, s.difference, stride)
            for at in range(size):
                variance[at] = left * variance[at] + taken * variance[at - size]
            add_spread(s, kind, taken * left, s.difference, variance)
            if k == m - row:  # which is the number of events that were observed in these rows
                loss += log1p(s.ratios[k] / odds)
                add_vectors(s.gradient, -left, s.difference, stride)
            s.ratios[k] = (s.ratios[k] + odds) / (1 + odds / s.ratios[k - 1])
    add_vectors(spread, weight, s.spreads + m * size, size)
    return loss


cdef class StrataSweep(Pass):
    """The conditional loss and its derivatives at `coef`, which has no intercept.

    Stratum i is the rows `order[starts[i]:starts[i + 1]]`, and the first |`n_events[i]`| are its
    events. A negative count says that they are its non-events, which is the same with -x for x.

    `curvature` is None, "diagonal", or "full" over `terms` or all of them. Given a `direction` in
    its place, the pass finds the Hessian times that. Each stratum's own gradient, without its
    weight, goes to its row of `scores`, which must start at zero.
    """

    cdef const int64_t[::1] order, starts, n_events
    cdef const double[::1] weights, coef, direction
    cdef int64_t[::1] places  # of each term in the curvature, or -1
    cdef double[:, ::1] scores
    cdef Spread kind
    cdef bint is_whole  # whether every stratum holds all the terms, in order
    cdef Py_ssize_t most_rows, most_events, most_width, side, spread_at

    def __init__(
        self, Rows rows not None, strata, const double[::1] coef, offset=None, curvature=None,
        terms=None, direction=None, scores=None,
    ):
        cdef Py_ssize_t at, n_terms = rows.n_terms
        self.rows, self.coef, self.offset = rows, coef, offset
        self.model.layout = &rows.layout  # `add_all` reads it, and nothing else of the model
        self.order, self.starts = strata.order, strata.starts
        self.n_events, self.weights = strata.n_events, strata.weights
        self.direction, self.scores = direction, scores
        vector_data(coef, n_terms)
        self.n_rows, self.most_rows, self.most_events = len(strata.weights), 1, 0
        for at in range(self.n_rows):
            self.most_rows = max(self.most_rows, self.starts[at + 1] - self.starts[at])
            self.most_events = max(self.most_events, self.n_events[at], -self.n_events[at])
        self.most_width = min(n_terms, rows.n_dense + self.most_rows * rows.layout.most_entries)
        self.kind = SPREAD_PRODUCT
        if direction is None:
            self.kind = {None: NO_SPREAD, "diagonal": SPREAD_DIAGONAL}.get(curvature, SPREAD_MATRIX)
        self.side = n_terms if terms is None else len(terms)
        places = np.full(n_terms, -1, np.int64)
        places[slice(None) if terms is None else terms] = np.arange(self.side)
        self.places = places
        self.is_whole = rows.n_dense == n_terms == self.side
        for at in range(rows.layout.n_columns):
            self.is_whole = self.is_whole and rows.layout.columns[at].term == at
        self.spread_at = CACHE_LINE + padded(n_terms)
        self.size = self.spread_at + spread_size(self.kind, self.side)
        self.row_cost = strata.cost(rows, self.kind == SPREAD_MATRIX) / max(self.n_rows, 1) + 1

    cdef double* carve(self, Stratum* s, Arena* arena) noexcept nogil:
        """Cut a stratum's arrays from the arena. Returns the room for its own part of Var T."""
        cdef Py_ssize_t stride = padded(self.most_width)
        cdef Py_ssize_t size = spread_size(self.kind, self.most_width)
        cdef Py_ssize_t n_counts = self.most_events + 1 if self.most_events > 1 else 0
        s.slots = <Py_ssize_t*>take_zeros(arena, self.rows.n_terms)
        s.terms = <Py_ssize_t*>take(arena, stride)
        s.open_rows = <int64_t*>take(arena, self.most_rows)
        s.z, s.weighted = take(arena, self.most_rows * stride), take(arena, self.most_rows * stride)
        s.logits = take_zeros(arena, padded(self.most_rows))
        s.odds = take(arena, padded(self.most_rows))
        s.coef, s.direction = take_zeros(arena, stride), take_zeros(arena, stride)
        s.gradient, s.difference = take(arena, stride), take(arena, stride)
        s.ratios, s.means = take(arena, n_counts), take(arena, n_counts * stride)
        s.spreads = take(arena, n_counts * size)
        return take(arena, size)

    cdef void lay_out(self, Scratch* scratch) noexcept nogil:
        cdef Stratum counted
        cdef Stratum* s = <Stratum*>take(&scratch.arena, sizeof(Stratum) // sizeof(double) + 1)
        scratch.work.by_row = <double*>s
        scratch.work.packed = self.carve(&counted if s == NULL else s, &scratch.arena)
        scratch.work.entry_terms = <Py_ssize_t*>take(&scratch.arena, self.rows.layout.most_entries)
        scratch.work.entry_values = take(&scratch.arena, self.rows.layout.most_entries)

    cdef void list_terms(self, Stratum* s, const int64_t* rows, Workspace* work) noexcept nogil:
        """The dense terms, and then the others that these rows hold."""
        cdef const Layout* layout = &self.rows.layout
        cdef Py_ssize_t row, at, term
        s.width = self.rows.n_dense
        for at in range(s.width):
            s.terms[at] = at if layout.matrix != NULL else layout.columns[at].term
        for row in range(s.n_rows if layout.most_entries else 0):
            for at in range(read_entries(layout, rows[row], work.entry_terms, work.entry_values)):
                term = work.entry_terms[at]
                if not s.slots[term]:
                    s.terms[s.width] = term
                    s.width += 1
                    s.slots[term] = s.width
        s.stride = padded(s.width)
        for at in range(s.stride):
            s.coef[at] = self.coef[s.terms[at]] if at < s.width else 0
            if self.kind == SPREAD_PRODUCT:
                s.direction[at] = self.direction[s.terms[at]] if at < s.width else 0

    cdef void pack(
        self, Stratum* s, const int64_t* rows, double sign, Workspace* work
    ) noexcept nogil:
        """Set z and the logits."""
        cdef const Layout* layout = &self.rows.layout
        cdef Py_ssize_t row, at, n_rows = s.n_rows, width = s.width, stride = s.stride
        cdef const char* values
        cdef const Column* column
        cdef vec value, total
        cdef double* z = s.z
        cdef const double* coef = s.coef
        if layout.matrix == NULL:
            clear(z, n_rows * stride)
        for at in range(layout.n_columns):
            column = &layout.columns[at]
            for row in range(n_rows):
                z[row * stride + at] = read_real(column.values, column.single, rows[row])
        for row in range(n_rows if layout.matrix != NULL else 0):
            values = layout.matrix + rows[row] * layout.row_stride
            if layout.single:
                copy_padded(<const float*>values, width, z + row * stride)
            else:
                copy_padded(<const double*>values, width, z + row * stride)
        for row in range(n_rows if layout.most_entries else 0):
            for at in range(read_entries(layout, rows[row], work.entry_terms, work.entry_values)):
                z[row * stride + s.slots[work.entry_terms[at]] - 1] += work.entry_values[at]
        for row in range(n_rows - 1, -1, -1):
            total = v_zero()
            for at from 0 <= at < stride by LANES:
                value = v_mul(v_sub(v_load(z + row * stride + at), v_load(z + at)), v_set(sign))
                v_store(z + row * stride + at, value)
                total = v_fma(value, v_load(coef + at), total)
            s.logits[row] = v_sum(total)
        for row in range(n_rows if self.offset is not None else 0):
            s.logits[row] += sign * (self.offset[rows[row]] - self.offset[rows[0]])

    cdef inline void fetch(self, Py_ssize_t stratum) noexcept nogil:
        """Prefetch a stratum's rows of a matrix, which may be anywhere: 256 bytes of each."""
        cdef const Layout* layout = &self.rows.layout
        cdef Py_ssize_t at, byte, length = min(256, layout.n_terms * (4 if layout.single else 8))
        for at in range(self.starts[stratum], self.starts[stratum + 1]):
            for byte in range(0, length, 64):
                prefetch(layout.matrix + self.order[at] * layout.row_stride + byte)

    cdef void scatter(self, const Stratum* s, const double* spread, double* out) noexcept nogil:
        """Add a stratum's part of Var T to the sums, of which a matrix is the lower triangle."""
        cdef Py_ssize_t at, other, row, column
        for at in range(s.width if self.kind != NO_SPREAD else 0):
            row = self.places[s.terms[at]]
            if self.kind != SPREAD_MATRIX:
                out[row] += spread[at]
                continue
            for other in range(at + 1 if row >= 0 else 0):
                column = self.places[s.terms[other]]
                if column >= 0:
                    out[max(row, column) * padded(self.side) + min(row, column)] += spread[
                        at * s.stride + other
                    ]

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* out
    ) noexcept nogil:
        cdef Stratum* s = <Stratum*>scratch.work.by_row
        cdef double* spread = out + self.spread_at if self.is_whole else scratch.work.packed
        cdef const int64_t* rows
        cdef Py_ssize_t each, at
        cdef double weight, sign
        for each in range(start, stop):
            rows, weight = &self.order[self.starts[each]], self.weights[each]
            s.n_rows = self.starts[each + 1] - self.starts[each]
            s.n_events = max(self.n_events[each], -self.n_events[each])
            if self.rows.layout.matrix != NULL and each + 2 < stop:
                self.fetch(each + 2)
            if each == start or self.rows.layout.most_entries:
                self.list_terms(s, rows, &scratch.work)
            sign = 1 if self.n_events[each] > 0 else -1
            self.pack(s, rows, sign, &scratch.work)
            if not sum_of_sizes(s) < MOST_LOG_ODDS and drop_certain(s, rows):
                out[4] += 1
                self.pack(s, s.open_rows, sign, &scratch.work)
            for at in range(self.rows.n_dense, s.width):
                s.slots[s.terms[at]] = 0
            if not s.n_rows:
                continue
            if not isfinite(sum_of_sizes(s)):
                out[0] = NAN
                continue
            if self.kind == SPREAD_PRODUCT:
                out[2] += moves_far(s)
            if not self.is_whole:
                clear(spread, spread_size(self.kind, s.width))
            if s.n_events == 1:
                out[0] += weight * one_event(s, self.kind, weight, spread, out + 1)
            else:
                out[0] += weight * several_events(s, self.kind, weight, spread)
                out[3] += 1
            if self.is_whole:
                add_vectors(out + CACHE_LINE, weight, s.gradient, s.width)
            else:
                self.scatter(s, spread, out + self.spread_at)
                for at in range(s.width):
                    out[CACHE_LINE + s.terms[at]] += weight * s.gradient[at]
            for at in range(s.width if self.scores is not None else 0):
                self.scores[each, s.terms[at]] = s.gradient[at]

    def run(self, n_threads=None):
        """The loss, NaN on overflow; the gradient; the curvature or the product; the softness, as
        `Sweep` has it; the number of strata that the direction `moves_far`; and the number
        with rows that are certain."""
        cdef Arena arena = self.add_all(n_threads)
        try:
            sums = np.array(<double[:self.size]>arena.start)
            loss = arena.start[0] if all_finite(arena.start, self.size) else NAN
        finally:
            free(arena.memory)
        spread = sums[self.spread_at :]
        if self.kind == SPREAD_MATRIX:
            spread = from_lower_triangle(spread, self.side)
        else:
            spread = spread[: self.side]
        gradient = sums[CACHE_LINE : CACHE_LINE + self.rows.n_terms]
        softness = INFINITY if sums[3] or sums[4] else float(sums[1])
        return loss, gradient, spread, softness, float(sums[2]), float(sums[4])


cdef object from_lower_triangle(const double[::1] lower, Py_ssize_t side):
    """The symmetric matrix. Each row of `lower` is padded to whole vectors."""
    cdef Py_ssize_t row, column
    matrix = np.empty((side, side))
    cdef double[:, ::1] out = matrix
    for row in range(side):
        for column in range(row + 1):
            out[row, column] = out[column, row] = lower[row * padded(side) + column]
    return matrix


cdef inline double sum_of_sizes(const Stratum* s) noexcept nogil:
    cdef Py_ssize_t row
    cdef double total = 0
    for row in range(s.n_rows):
        total += fabs(s.logits[row])
    return total


cdef bint drop_certain(Stratum* s, const int64_t* rows) noexcept nogil:
    """Whether some rows are certain beside all of the other class. The rest become `open_rows`.

    Such rows add nothing to any sum, but their huge values would cost the others their digits.
    """
    cdef Py_ssize_t row, n_open = 0, n_events = 0
    cdef double weakest = INFINITY, strongest = -INFINITY, margin
    if not isfinite(sum_of_sizes(s)):
        return False
    for row in range(s.n_events):
        weakest = min(weakest, s.logits[row])
    for row in range(s.n_events, s.n_rows):
        strongest = max(strongest, s.logits[row])
    for row in range(s.n_rows):
        margin = s.logits[row] - strongest if row < s.n_events else weakest - s.logits[row]
        if margin <= MOST_LOG_ODDS:
            s.open_rows[n_open] = rows[row]
            n_open += 1
            n_events += row < s.n_events
    if n_open == s.n_rows:
        return False
    s.n_rows, s.n_events = n_open, n_events
    return True


cdef bint moves_far(const Stratum* s) noexcept nogil:
    """Whether the direction may change the log odds of two sets of events by more than a half."""
    cdef Py_ssize_t row
    cdef double move, low = 0, high = 0
    for row in range(s.n_rows):
        move = dot_vectors(s.z + row * s.stride, s.direction, s.stride)
        low, high = min(low, move), max(high, move)
    return not s.n_events * (high - low) <= 0.5
