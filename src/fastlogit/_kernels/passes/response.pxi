# The target, weights and offset that go with a design, and random subsamples of its rows.
#
# Needs tiles.pxi: Tile, GROUP, gather; log_likelihood.pxi: Link, binary_loss, softmax_loss.

from fastlogit._kernels.shared.hashing cimport hash_bits
from fastlogit._kernels.shared.runtime cimport clear, data_of, new_array


cdef class Response:
    """What is known of each row besides X, and the `subset` of rows to visit if not all.

    `target` holds class numbers (int32) or, for two classes, shares of successes (float64).
    `weights` has one value for each visited row.
    """

    cdef const int32_t[::1] classes
    cdef const double[::1] shares
    cdef const double[::1] weights
    cdef const int64_t[::1] subset
    cdef object offset
    cdef bint unit_weights  # whether every weight is 0 or 1
    cdef Py_ssize_t n_outputs, n_rows
    cdef readonly Py_ssize_t n_visited

    def __init__(self, target, Py_ssize_t n_outputs, weights=None, offset=None, subset=None):
        cdef Py_ssize_t at
        self.classes = target if target.itemsize == 4 else None
        self.shares = None if target.itemsize == 4 else target
        self.n_outputs, self.n_rows = n_outputs, len(target)
        self.weights, self.offset, self.subset = weights, offset, subset
        self.n_visited = self.n_rows if subset is None else len(subset)
        if weights is not None and len(weights) != self.n_visited:
            raise ValueError("There must be one weight a row.")
        check_range(self.subset, self.n_rows)
        self.unit_weights = True
        for at in range(0 if weights is None else self.n_visited):
            if self.weights[at] * (self.weights[at] - 1) != 0:
                self.unit_weights = False
                break

    cdef void read(self, const Tile* tile, Py_ssize_t start, const Link* link) noexcept nogil:
        """Copy the tile's targets and weights into `link`. The padding rows get no weight."""
        cdef Py_ssize_t at, size = tile.size, first = tile.rows[0]
        if self.classes is None:
            gather(tile, &self.shares[0], 0, link.target, 1)
        elif tile.consecutive:
            for at in range(size):
                link.target[at] = (&self.classes[first])[at]
        else:
            for at in range(size):
                link.target[at] = self.classes[tile.rows[at]]
        if self.weights is None:
            for at from 0 <= at < size by LANES:
                v_store(link.weight + at, v_set(1))
        else:
            memcpy(link.weight, &self.weights[start], tile.count * sizeof(double))
        for at in range(tile.count, size):
            link.weight[at] = 0

    cdef void read_scattered(self, const Tile* tile, const Link* link) noexcept nogil:
        """As `read`, for rows in any order. There must be no subset."""
        cdef Py_ssize_t at
        self.read(tile, 0, link)
        for at in range(0 if self.weights is None else tile.count):
            link.weight[at] = self.weights[tile.rows[at]]

    def derivatives(self, const double[:, ::1] logits not None):
        """The loss at given logits, and its residuals, curvatures and softmax probabilities.

        `logits` has a row for each output, padded to whole groups. There must be no subset.
        """
        cdef Py_ssize_t at, stride = logits.shape[1], size = self.n_outputs * stride
        if logits.shape[0] != self.n_outputs or stride % GROUP or self.subset is not None or not (
            0 < self.n_rows <= stride
        ):
            raise ValueError("The logits do not match the response.")
        cdef cnp.ndarray result = np.zeros((3, self.n_outputs, stride))
        cdef cnp.ndarray room = new_array(1, size + 3 * stride)
        cdef const double[::1] offset = self.offset
        cdef double* out = data_of(result)
        cdef double* spare = data_of(room) + size
        cdef Link link = Link(
            stride, data_of(room), spare, spare + stride, out, out + size, out + 2 * size
        )
        cdef Tile tile = Tile(self.n_rows, stride, <Py_ssize_t*>(spare + 2 * stride), False)
        for at in range(stride):
            tile.rows[at] = min(at, self.n_rows - 1)
        self.read(&tile, 0, &link)
        memcpy(link.logits, &logits[0, 0], size * sizeof(double))
        for at in range(0 if offset is None else min(self.n_rows, offset.shape[0])):
            link.logits[at] += offset[at]
        if self.n_outputs == 1:
            return binary_loss(&link, stride, True, self.unit_weights), result
        return softmax_loss(&link, self.n_outputs, stride, True), result

    def class_weights(self):
        """The total weight of each class."""
        cdef Py_ssize_t at, row, n_classes = max(2, self.n_outputs), ones = 0
        cdef cnp.ndarray totals = new_array(1, n_classes)
        cdef double* out = data_of(totals)
        cdef double weight, share, failures = 0, successes = 0
        cdef bint plain = self.shares is None and self.weights is None and self.subset is None
        clear(out, n_classes)
        if n_classes == 2 and plain:
            for row in range(self.n_rows):
                ones += self.classes[row]
            out[0], out[1] = self.n_rows - ones, ones
            return totals
        for at in range(self.n_visited):
            row = at if self.subset is None else self.subset[at]
            weight = 1 if self.weights is None else self.weights[at]
            if n_classes == 2:
                share = self.shares[row] if self.classes is None else self.classes[row]
                failures += weight * (1 - share)
                successes += weight * share
            else:
                out[self.classes[row]] += weight
        out[0] += failures
        out[1] += successes
        return totals

    def sample(self, const double[::1] rates, uint64_t seed):
        """Draw each row with the chance weight × its class's rate; return rows and new weights.

        Each GROUP of neighbouring rows shares one random number, so that a pass over the sample
        uses the whole of each cache line that it reads from a column.
        """
        cdef Py_ssize_t first, at, row, count = 0, room = 0
        cdef double draw, weight, rate, highest = max(rates)
        cdef int64_t[::1] rows = np.empty(0, np.int64)
        cdef double[::1] weights = np.empty(0)
        for first from 0 <= first < self.n_visited by GROUP:
            # The top 53 bits of the hashed position make a uniform number in [0, 1).
            draw = <int64_t>(hash_bits(seed + first, 0) >> 11) * (1 / 9007199254740992.0)
            if self.weights is None and draw >= highest:
                continue
            if count + GROUP > room:
                room = 2 * room + self.n_visited // 24 + GROUP
                rows = np.concatenate([rows[:count], np.empty(room - count, np.int64)])
                weights = np.concatenate([weights[:count], np.empty(room - count)])
            for at in range(first, min(first + GROUP, self.n_visited)):
                row = at if self.subset is None else self.subset[at]
                weight = 1 if self.weights is None else self.weights[at]
                if self.classes is None:
                    rate = rates[0] + (rates[1] - rates[0]) * self.shares[row]
                else:
                    rate = rates[self.classes[row]]
                if draw < weight * rate:
                    rows[count], weights[count] = row, max(weight, 1 / rate)
                    count += 1
        return np.asarray(rows)[:count], np.asarray(weights)[:count]


cdef check_range(const int64_t[::1] values, Py_ssize_t stop):
    cdef Py_ssize_t at
    for at in range(0 if values is None else values.shape[0]):
        if not 0 <= values[at] < stop:
            raise IndexError(f"{values[at]} is not below {stop}.")
