# Products with the design that keep their digits when terms of 1e15 cancel.
#
# They see each row as pairs of its own class and a rival. With K classes, arrays over the pairs are
# shaped (K - 1, rows), and a row's rivals are the other classes in order. For two classes θ has one
# output, which is the logit of class 1; that of class 0 is zero.
#
# Needs no other file of this folder.

from libc.math cimport INFINITY, fabs

from fastlogit._kernels.rows cimport Layout, Rows, read_entries, read_real
from fastlogit._kernels.shared.compensated cimport add_product
from fastlogit._kernels.shared.runtime cimport vector_data


cdef enum:
    ROWS_BETWEEN_SIGNALS = 1024


cdef class RowEntries:
    """One row at a time, as the places in θ's first output and the values that go with them."""

    cdef Rows rows
    cdef Py_ssize_t[::1] places
    cdef double[::1] values

    def __init__(self, Rows rows not None):
        cdef Py_ssize_t room = 1 + rows.n_dense + rows.layout.most_entries
        self.rows, self.places, self.values = rows, np.empty(room, np.intp), np.empty(room)

    cdef Py_ssize_t read(self, Py_ssize_t row) except -1:
        """Read the intercept's 1 and the stored values, without a centre. Returns their number."""
        cdef const Layout* layout = &self.rows.layout
        cdef Py_ssize_t* places = &self.places[0]
        cdef double* values = &self.values[0]
        cdef Py_ssize_t at, count = read_entries(layout, row, places, values)
        if row % ROWS_BETWEEN_SIGNALS == 0:
            PyErr_CheckSignals()
        for at in range(count):
            places[at] += 1
        places[count], values[count] = 0, 1
        places, values = places + count + 1, values + count + 1
        if layout.matrix != NULL:
            for at in range(layout.n_terms):
                places[at] = 1 + at
                values[at] = read_real(layout.matrix + row * layout.row_stride, layout.single, at)
        for at in range(layout.n_columns):
            places[at] = 1 + layout.columns[at].term
            values[at] = read_real(layout.columns[at].values, layout.columns[at].single, row)
        return count + 1 + self.rows.n_dense


cdef check_pairs(Rows rows, const int32_t[::1] own, Py_ssize_t n_classes):
    cdef Py_ssize_t row
    if own.shape[0] != rows.n_rows or n_classes < 2:
        raise ValueError("There must be one class a row, of two or more.")
    for row in range(rows.n_rows):
        if not 0 <= own[row] < n_classes:
            raise IndexError(f"Class {own[row]} is not below {n_classes}.")


def pair_margins(
    Rows rows not None, const int32_t[::1] own not None, const double[::1] center,
    const double[::1] theta not None, bint absolute=False,
):
    """Each pair's own logit less its rival's, rounded once.

    With `absolute`, the sum of the magnitudes of all that goes into that difference.
    """
    cdef Py_ssize_t width = rows.n_terms + 1, n_outputs = theta.shape[0] // width
    cdef Py_ssize_t row, at, k, count, n_classes = max(2, n_outputs), first = n_classes - n_outputs
    cdef const double* middle = vector_data(center, width - 1)
    cdef const double* given = vector_data(theta, n_outputs * width)
    cdef RowEntries entries = RowEntries(rows)
    # The first two rows hold what the centre takes from each logit, and the others a row's logits.
    cdef double[:, ::1] sums = np.zeros((4, n_classes))
    cdef double[:, ::1] out = np.empty((n_classes - 1, rows.n_rows))
    cdef double high, low, sign = 1 if absolute else -1
    cdef const double* coef
    check_pairs(rows, own, n_classes)
    for k in range(first, n_classes):
        coef = given + (k - first) * width
        for at in range(1, width):
            if absolute:
                sums[0, k] += fabs(middle[at - 1] * coef[at])
            else:
                add_product(&sums[0, k], &sums[1, k], -middle[at - 1], coef[at])
    for row in range(rows.n_rows):
        count = entries.read(row)
        for k in range(first, n_classes):
            coef, high, low = given + (k - first) * width, sums[0, k], sums[1, k]
            if absolute:
                for at in range(count):
                    high += fabs(entries.values[at] * coef[entries.places[at]])
            else:
                for at in range(count):
                    add_product(&high, &low, entries.values[at], coef[entries.places[at]])
            sums[2, k], sums[3, k] = high, low
        high, low = sums[2, own[row]], sums[3, own[row]]
        for at in range(n_classes - 1):
            k = at + (at >= own[row])
            out[at, row] = (high + sign * sums[2, k]) + (low + sign * sums[3, k])
    return np.asarray(out)


def pair_sums(
    Rows rows not None, const int32_t[::1] own not None, const double[::1] center,
    const double[:, ::1] factors not None,
):
    """The transpose of `pair_margins`, applied to a factor for each pair.

    Returns two vectors over θ, whose sum is the result.
    """
    cdef Py_ssize_t row, at, k, count, width = rows.n_terms + 1, n_classes = factors.shape[0] + 1
    cdef Py_ssize_t first = n_classes == 2
    cdef const double* middle = vector_data(center, width - 1)
    cdef RowEntries entries = RowEntries(rows)
    cdef double[:, ::1] high = np.zeros((n_classes, width)), low = np.zeros((n_classes, width))
    cdef double[::1] by_class = np.empty(n_classes)
    cdef double remainder
    check_pairs(rows, own, n_classes)
    if factors.shape[1] != rows.n_rows:
        raise ValueError("There must be one factor a pair.")
    for row in range(rows.n_rows):
        count = entries.read(row)
        # The own class gets exactly what its rivals lose, so `remainder` keeps the rounding error.
        by_class[own[row]] = remainder = 0
        for at in range(n_classes - 1):
            by_class[at + (at >= own[row])] = -factors[at, row]
            add_product(&by_class[own[row]], &remainder, 1, factors[at, row])
        for k in range(first, n_classes):
            for at in range(count):
                add_product(
                    &high[k, entries.places[at]], &low[k, entries.places[at]], entries.values[at],
                    by_class[k],
                )
        for at in range(count if remainder else 0):
            low[own[row], entries.places[at]] += entries.values[at] * remainder
    for k in range(first, n_classes):
        for at in range(1, width):
            add_product(&high[k, at], &low[k, at], -middle[at - 1], high[k, 0])
            low[k, at] -= middle[at - 1] * low[k, 0]
    return np.asarray(high)[first:].ravel(), np.asarray(low)[first:].ravel()


def magnitude_ranges(Rows rows not None, const double[::1] weights=None):
    """Five figures on |x| for the intercept and each term, over the rows with weight.

    They are the least, the least but 0, the greatest, the number that are not 0, and the sum of
    those ones' binary exponents. The second is infinite for a term that is always 0.
    """
    cdef Py_ssize_t row, at, place, n_counted = 0
    cdef RowEntries entries = RowEntries(rows)
    cdef double[:, ::1] out = np.zeros((5, rows.n_terms + 1))
    cdef double size
    cdef uint64_t bits
    if weights is not None:
        vector_data(weights, rows.n_rows)
    out[1, :] = INFINITY
    for row in range(rows.n_rows):
        if weights is not None and weights[row] == 0:
            continue
        n_counted += 1
        for at in range(entries.read(row)):
            place, size = entries.places[at], fabs(entries.values[at])
            if size:
                out[1, place], out[2, place] = min(out[1, place], size), max(out[2, place], size)
                memcpy(&bits, &size, sizeof(double))
                out[3, place] += 1
                out[4, place] += <int>(bits >> 52) - 1023
    for place in range(rows.n_terms + 1):
        out[0, place] = out[1, place] if out[3, place] >= n_counted else 0
    return np.asarray(out)
