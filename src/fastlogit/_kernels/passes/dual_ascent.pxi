# Stochastic dual coordinate ascent, for an equal ridge λ on terms that are all scattered.
#
# Each row and output has a dual variable a, and the coefficients are always -Xᵀa / λ. At the
# optimum a is the row's residual r. A visit moves a toward r by the share 1 / (1 + h ‖x‖² / λ),
# which allows for the move's effect on the row's own logit. See Shalev-Shwartz and Zhang (2013),
# "Stochastic dual coordinate ascent methods for regularized loss minimization".
#
# The rows of a tile move at once. An intercept is the multiplier of the constraint Σ a = 0, so it
# is solved for together with them, and takes up most of what they have in common.
#
# Needs sweep.pxi: Sweep; linear_predictor.pxi: Workspace, backward, intercept_at;
# log_likelihood.pxi: Link, binary_loss, softmax_loss; tiles.pxi: Tile, fetch_entries;
# dual_step.pxi: at_least_tiny.

from libc.math cimport fmod, sqrt

from fastlogit._kernels.rows cimport Layout, Rows, read_entries
from fastlogit._kernels.shared.hashing cimport hash_bits
from fastlogit._kernels.shared.runtime cimport CACHE_LINE, Arena, clear
from fastlogit._kernels.shared.vectors cimport inner

from math import gcd


cdef enum:
    STREAMS = 32  # rows in a tile; so many took no more epochs than single rows, in trials on text
    NEIGHBOURS = 8  # rows that successive tiles take in turn, as they share cache lines

# An intercept steps as a term would whose square is this share of a typical row's, and aims to
# bring Σ a back to zero so many times an epoch. Neither matters much within a factor of four.
cdef double INTERCEPT_SHARE = 0.5
cdef double CORRECTIONS = 4


cdef inline Py_ssize_t neighbour(Py_ssize_t row) noexcept nogil:
    """The next row of its run, which after the last is the first."""
    return (row & -<Py_ssize_t>NEIGHBOURS) + ((row + 1) & (NEIGHBOURS - 1))


cdef Py_ssize_t even_jump(Py_ssize_t count, Py_ssize_t turn) except -1:
    """A step around a circle of `count` places that reaches each once. Each `turn` has its own.

    It is an irrational share of them, so a tile is spread evenly over sorted rows.
    """
    cdef Py_ssize_t jump = <Py_ssize_t>(count * fmod(sqrt(3 + 4 * turn), 1))
    while gcd(jump, count) != 1:
        jump += 1
    return jump


cdef class DualAscent(Sweep):
    """It starts from `theta`, whose coefficients must be zero. `typical` is the mean ‖x‖²."""

    cdef double[:, ::1] duals  # (outputs, rows)
    cdef double[::1] norms  # ‖x‖² / λ
    cdef double[::1] totals  # Σ a
    cdef double ridge, intercept_norm
    cdef Py_ssize_t n_epochs, n_runs, jump

    def __init__(
        self, Rows rows not None, Response response not None, const double[::1] theta,
        double ridge, double typical, bint fit_intercept,
    ):
        if rows.n_dense or response.subset is not None:
            raise ValueError("Expected all rows of a design without dense terms.")
        Sweep.__init__(self, rows, response, np.zeros(rows.n_terms), theta, None, None)
        self.n_runs = (rows.n_rows + NEIGHBOURS - 1) // NEIGHBOURS
        self.duals = np.zeros((response.n_outputs, rows.n_rows))
        self.norms, self.totals = np.empty(rows.n_rows), np.zeros(response.n_outputs)
        self.ridge, self.intercept_norm = ridge, fit_intercept * INTERCEPT_SHARE * typical / ridge
        self.model.tile_rows, self.most_ranges, self.size = STREAMS, 1, CACHE_LINE
        self.model.is_constant = False
        # What `Pass` counts as a row is here a run.
        self.n_rows, self.row_cost = self.n_runs, self.row_cost * NEIGHBOURS

    def epoch(self):
        """Visit each row once. Returns the sums of the loss and of the duality gap, as met."""
        self.reorder()
        cdef Arena sums = self.add_all(1)
        found = sums.start[0], sums.start[1]
        free(sums.memory)
        self.n_epochs += 1
        return found

    cdef reorder(self):
        """Choose the order of the next epoch."""
        self.jump = even_jump(self.n_runs, self.n_epochs)

    def theta(self):
        """With the intercepts at a centre of zero."""
        return self.as_theta(self.model.coef)

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* out
    ) noexcept nogil:
        cdef Workspace* work = &scratch.work
        cdef Tile* tile = &work.tile
        # The tile's rows, which may be past the last; then the first rows of the next runs.
        cdef Py_ssize_t[2 * STREAMS] rows
        cdef Py_ssize_t at, turn, k, last = self.rows.n_rows - 1
        cdef Py_ssize_t run = <Py_ssize_t>(<uint64_t>start * self.jump % self.n_runs)
        tile.size, tile.consecutive = STREAMS, False
        run = self.choose_runs(run, rows + STREAMS)
        while start < stop:
            tile.count = min(<Py_ssize_t>STREAMS, stop - start)
            memcpy(rows, rows + STREAMS, STREAMS * sizeof(Py_ssize_t))
            run = self.choose_runs(run, rows + STREAMS)
            for turn in range(NEIGHBOURS):
                for at in range(STREAMS):
                    tile.rows[at] = min(last, rows[at])
                    tile.rows[STREAMS + at] = min(
                        last, neighbour(rows[at]) if turn + 1 < NEIGHBOURS else rows[STREAMS + at]
                    )
                for at from turn <= at < STREAMS by NEIGHBOURS:
                    self.fetch_run(rows[STREAMS + at] & -<Py_ssize_t>NEIGHBOURS)
                self.response.read_scattered(tile, &work.link)
                for at in range(STREAMS):
                    if rows[at] > last:
                        work.link.weight[at] = 0
                out[0] += self.measure(work)
                for k in range(self.model.n_outputs):
                    out[1] += self.ascend(work, k, tile.rows)
                backward(&self.model, work, self.model.coef)
                clear(self.model.coef - self.model.width, self.model.width)
                for at in range(STREAMS):
                    rows[at] = neighbour(rows[at])
            start += tile.count

    cdef Py_ssize_t choose_runs(self, Py_ssize_t run, Py_ssize_t* rows) noexcept nogil:
        """Pick and prefetch a row in each of the coming runs. Returns the run after those.

        The row is random. If a tile always held the same places in its runs, its intercept would
        hide what those rows have in common.
        """
        cdef const Layout* layout = self.model.layout
        cdef Py_ssize_t at, k, first
        cdef uint64_t bits
        for at in range(STREAMS):
            first, bits = run * NEIGHBOURS, hash_bits(run + self.n_runs * self.n_epochs, 0)
            rows[at] = first + <Py_ssize_t>(bits >> 32) % NEIGHBOURS
            for k in range(self.model.n_outputs):
                prefetch(&self.duals[k, first])
            prefetch(&self.norms[first])
            if self.response.classes is not None:
                prefetch(&self.response.classes[first])
            if layout.indptr != NULL:
                prefetch(layout.indptr + first * (8 if layout.wide_indices else 4))
            run += self.jump - (self.n_runs if run + self.jump >= self.n_runs else 0)
        return run

    cdef inline void fetch_run(self, Py_ssize_t first) noexcept nogil:
        """Prefetch a whole run of short rows. Long ones are prefetched as they come."""
        cdef const Layout* layout = self.model.layout
        cdef Py_ssize_t at
        if layout.indptr != NULL and self.rows.entries_per_row * NEIGHBOURS <= 160:
            fetch_entries(layout, first, min(<Py_ssize_t>NEIGHBOURS, layout.n_rows - first))
        for at in range(layout.n_factors):
            prefetch(layout.factors[at].terms + first)

    cdef double measure(self, Workspace* work) noexcept nogil:
        """The tile's loss. It leaves the residuals and curvatures in the link."""
        cdef Py_ssize_t at, count
        for at in range(0 if self.n_epochs else STREAMS):
            count = read_entries(
                self.model.layout, work.tile.rows[at], work.entry_terms, work.entry_values
            )
            self.norms[work.tile.rows[at]] = (
                inner(work.entry_values, work.entry_values, count) / self.ridge
            )
        self.logits(work, False)
        if self.model.n_outputs == 1:
            return binary_loss(&work.link, STREAMS, True, self.response.unit_weights)
        return softmax_loss(&work.link, self.model.n_outputs, STREAMS, True)

    cdef double ascend(self, Workspace* work, Py_ssize_t k, const Py_ssize_t* rows) noexcept nogil:
        """Move one output's duals and intercept, and leave -move / λ in place of the residuals.

        `rows` are the places of the tile's duals and norms. Returns the gap before the move, to
        second order.
        """
        cdef const Link* link = &work.link
        cdef double* moves = link.residual + k * link.stride
        cdef double* gains = link.curvature + k * link.stride
        cdef double* all_duals = &self.duals[k, 0]
        cdef double[STREAMS] duals, norms
        cdef Py_ssize_t at
        cdef vec lack, curvature, share, weight, one = v_set(1)
        cdef vec gap = v_zero(), total_move = v_zero(), total_gain = v_zero()
        for at in range(STREAMS):
            duals[at], norms[at] = all_duals[rows[at]], self.norms[rows[at]]
        for at from 0 <= at < STREAMS by LANES:
            weight = v_load(link.weight + at)
            lack = v_sub(v_load(moves + at), v_load(duals + at))
            lack = v_if_less(v_zero(), weight, lack, v_zero())
            # This bounds the curvature anywhere between the dual's probability and the model's.
            curvature, weight = v_add(v_load(gains + at), v_abs(lack)), v_mul(weight, v_set(0.25))
            curvature = v_if_less(curvature, weight, curvature, weight)
            gap = v_fma(lack, v_div(lack, at_least_tiny(curvature)), gap)
            share = v_div(one, v_fma(curvature, v_load(norms + at), one))
            lack, curvature = v_mul(lack, share), v_mul(curvature, share)
            v_store(moves + at, lack)
            v_store(gains + at, curvature)
            total_move, total_gain = v_add(total_move, lack), v_add(total_gain, curvature)
        cdef double urgency = min(1.0, CORRECTIONS * STREAMS / self.rows.n_rows)
        cdef double shift = self.intercept_norm * (v_sum(total_move) + urgency * self.totals[k])
        shift /= 1 + self.intercept_norm * v_sum(total_gain)
        self.model.coef[intercept_at(&self.model) + k] -= shift
        self.totals[k] += v_sum(total_move) - shift * v_sum(total_gain)
        cdef double move, scale = -1 / self.ridge
        for at in range(STREAMS):
            move = moves[at] - shift * gains[at]
            all_duals[rows[at]] += move
            moves[at] = scale * move
        return v_sum(gap) / 2
