# Spreads a pass over threads. They live for that pass alone, so that a fork breaks nothing.
#
# The rows are cut into ranges by the data's shape alone. Each range has its own sums, and these are
# added in order, so the bits of a result do not depend on the number of threads. A worker takes a
# range from the queue and runs it in chunks, between which the calling thread checks for Ctrl-C.
# The threads that are started here never touch Python.
#
# Needs linear_predictor.pxi: Linear, Workspace, lay_out; curvature.pxi: GramSpace;
# tiles.pxi: GROUP.

from fastlogit._kernels.shared.runtime cimport (
    Arena, PyThreadState, allocate, allocate_zeros, regain_gil, release_gil,
)
from fastlogit._kernels.shared.vectors cimport add_vectors

from fastlogit._kernels.cores import count_threads


cdef extern from "pythread.h" nogil:
    ctypedef void* PyThread_type_lock
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_free_lock(PyThread_type_lock lock)
    bint PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, bint signals)
    void PyThread_release_lock(PyThread_type_lock lock)
    unsigned long PyThread_start_new_thread(void (*function)(void*) noexcept nogil, void* argument)
    const unsigned long PYTHREAD_INVALID_THREAD_ID

# These are in the units of `row_cost`, 0.1 ns.
cdef double LEAST_RANGE_COST = 1e5  # 10 µs, so that taking a range from the queue is negligible
cdef double LEAST_THREAD_COST = 5e5  # 50 µs, a little more than it takes to start a thread
cdef double MOST_CHUNK_COST = 1.5e8  # 15 ms between two checks for Ctrl-C

cdef enum:
    MOST_RANGES = 64  # which is also the most threads that a pass can use
    SPINS = 4000  # tries at a lock before sleeping on it, as waking up takes about as long


cdef struct Scratch:
    Arena arena
    Workspace work
    GramSpace space


cdef class Pass(Linear):
    """A reduction of `n_rows` rows into `size` sums. A subclass implements `add_rows`."""

    cdef Py_ssize_t n_rows, size
    cdef Py_ssize_t most_ranges  # if a subclass sets it

    cdef void lay_out(self, Scratch* scratch) noexcept nogil:
        lay_out(&self.model, &scratch.work, &scratch.arena)

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* sums
    ) noexcept nogil:
        pass

    cdef bint allocate_scratch(self, Scratch* scratch) noexcept nogil:
        """Allocate one thread's scratch memory. Returns False if there is none."""
        self.lay_out(scratch)
        if not allocate(&scratch.arena):
            return False
        self.lay_out(scratch)
        return True

    cdef Arena add_all(self, n_threads) except *:
        """Run the pass and return its sums, which the caller must free."""
        cdef double cost = self.n_rows * self.row_cost
        cdef Py_ssize_t n_ranges = 1, n_started = 0
        # Each range has sums of its own. They must cost little beside its work, and all of them
        # together may take 2²⁷ doubles (1 GiB).
        cdef double most_ranges = min(
            cost / max(LEAST_RANGE_COST, 100.0 * self.size), max(2.0, 134217728.0 / self.size),
            self.n_rows / 64.0, <double>MOST_RANGES,
        )
        if cost < 2 * LEAST_THREAD_COST:
            return self.add_serially()
        # The second range halves the time, so it is worth more than later ones.
        if cost >= 50.0 * self.size and self.n_rows >= 128:
            most_ranges = max(most_ranges, 2.0)
        if self.most_ranges:
            most_ranges = min(most_ranges, self.most_ranges)
        while 2 * n_ranges <= most_ranges:
            n_ranges *= 2
        if n_ranges > 1:
            n_started = min(count_threads(n_threads), n_ranges, int(cost / LEAST_THREAD_COST)) - 1
        return run_calling_thread(start_threads(self, n_ranges, n_started), cost)

    cdef Arena add_serially(self) except *:
        cdef Scratch scratch
        cdef Arena sums = Arena(NULL, NULL, 0)
        scratch.arena = sums
        if self.allocate_scratch(&scratch) and allocate_zeros(&sums, self.size):
            self.add_rows(0, self.n_rows, &scratch, sums.start)
        free(scratch.arena.memory)
        if sums.memory == NULL:
            raise MemoryError
        return sums


cdef struct WorkQueue:
    # The caller waits for the ranges and not for the threads, since on a busy machine a thread may
    # not start in time. So the last worker to exit frees the queue, and a worker may touch `job`
    # only while it owns a range.
    void* job
    Py_ssize_t n_ranges, range_rows, chunk_rows
    PyThread_type_lock finished  # held until every range is added
    PyThread_type_lock lock  # guards all the fields below
    Py_ssize_t n_workers, n_taken, n_added
    bint stopped  # by Ctrl-C or for lack of memory; the remaining ranges are then skipped
    bint[MOST_RANGES] done
    Arena[MOST_RANGES] sums  # one for each range; the others are added to the first


cdef struct Worker:
    Scratch scratch
    Arena* sums  # of its range, or NULL between ranges
    Py_ssize_t start, stop


cdef inline bint acquire(PyThread_type_lock lock, long long microseconds=-1) noexcept nogil:
    cdef Py_ssize_t _
    for _ in range(SPINS):
        if PyThread_acquire_lock_timed(lock, 0, False):
            return True
    return PyThread_acquire_lock_timed(lock, microseconds, False)


cdef WorkQueue* start_threads(Pass job, Py_ssize_t n_ranges, Py_ssize_t n_started) except NULL:
    cdef Py_ssize_t _
    cdef WorkQueue* queue = <WorkQueue*>calloc(1, sizeof(WorkQueue))
    if queue == NULL:
        raise MemoryError
    queue.finished, queue.lock = PyThread_allocate_lock(), PyThread_allocate_lock()
    if queue.finished == NULL or queue.lock == NULL:
        free_queue(queue)
        raise MemoryError
    queue.job, queue.n_ranges, queue.n_workers = <void*>job, n_ranges, 1 + n_started
    queue.range_rows = (job.n_rows + GROUP * n_ranges - 1) // (GROUP * n_ranges) * GROUP
    queue.chunk_rows = max(1, <Py_ssize_t>(MOST_CHUNK_COST / job.row_cost) // 32) * 32
    acquire(queue.finished)
    for _ in range(n_started):
        if PyThread_start_new_thread(run_started_thread, queue) == PYTHREAD_INVALID_THREAD_ID:
            release_queue(queue)  # the others take its share
    return queue


cdef void release_queue(WorkQueue* queue) noexcept nogil:
    acquire(queue.lock)
    queue.n_workers -= 1
    cdef bint last = queue.n_workers == 0
    PyThread_release_lock(queue.lock)
    if last:
        free_queue(queue)


cdef void free_queue(WorkQueue* queue) noexcept nogil:
    if queue.finished != NULL:
        PyThread_free_lock(queue.finished)
    if queue.lock != NULL:
        PyThread_free_lock(queue.lock)
    free(queue)


cdef void run_started_thread(void* queue) noexcept nogil:
    cdef Worker worker
    memset(&worker, 0, sizeof(Worker))
    while run_chunk(<WorkQueue*>queue, &worker):
        pass
    free(worker.scratch.arena.memory)
    release_queue(<WorkQueue*>queue)


cdef Arena run_calling_thread(WorkQueue* queue, double cost) except *:
    cdef Worker worker
    cdef PyThreadState* state
    cdef bint finished = False
    memset(&worker, 0, sizeof(Worker))
    try:
        while not finished:
            PyErr_CheckSignals()
            state = release_gil(cost)
            finished = run_chunks(queue, &worker)
            regain_gil(state)
        if queue.stopped:
            raise MemoryError
        return queue.sums[0]
    except BaseException:
        with nogil:
            cancel(queue)
            while not finished:
                finished = run_chunks(queue, &worker)
        free(queue.sums[0].memory)
        raise
    finally:
        free(worker.scratch.arena.memory)
        release_queue(queue)


cdef bint run_chunks(WorkQueue* queue, Worker* worker) noexcept nogil:
    """Work until it is time to check for Ctrl-C. Returns whether the pass is finished."""
    cdef Py_ssize_t _
    for _ in range(max(1, queue.chunk_rows // max(1, queue.range_rows))):
        if not run_chunk(queue, worker):
            return acquire(queue.finished, 20_000)
    return False


cdef void cancel(WorkQueue* queue) noexcept nogil:
    acquire(queue.lock)
    queue.stopped = True
    PyThread_release_lock(queue.lock)


cdef bint run_chunk(WorkQueue* queue, Worker* worker) noexcept nogil:
    """Add a chunk of the worker's range, or of the next that is free. False if there is none."""
    acquire(queue.lock)
    cdef bint stopped = queue.stopped
    if worker.sums != NULL and (stopped or worker.start >= worker.stop):
        reduce_range(queue, worker.sums - &queue.sums[0])
        worker.sums = NULL
    if worker.sums == NULL and queue.n_taken < queue.n_ranges:
        worker.sums, worker.start = &queue.sums[queue.n_taken], queue.n_taken * queue.range_rows
        worker.stop = min(worker.start + queue.range_rows, (<Pass>queue.job).n_rows)
        queue.n_taken += 1
    PyThread_release_lock(queue.lock)
    if worker.sums == NULL or stopped:
        return worker.sums != NULL
    if not (
        (worker.scratch.arena.memory != NULL or (<Pass>queue.job).allocate_scratch(&worker.scratch))
        and (worker.sums.memory != NULL or allocate_zeros(worker.sums, (<Pass>queue.job).size))
    ):
        cancel(queue)
        return True
    cdef Py_ssize_t stop = min(worker.stop, worker.start + queue.chunk_rows)
    (<Pass>queue.job).add_rows(worker.start, stop, &worker.scratch, worker.sums.start)
    worker.start = stop
    return True


cdef void reduce_range(WorkQueue* queue, Py_ssize_t row_range) noexcept nogil:
    """Mark a range as done, and add up those whose predecessors are. The lock must be held."""
    queue.done[row_range] = True
    while queue.n_added < queue.n_ranges and queue.done[queue.n_added]:
        if queue.n_added:
            if not queue.stopped:
                add_vectors(
                    queue.sums[0].start, 1, queue.sums[queue.n_added].start, (<Pass>queue.job).size
                )
            free(queue.sums[queue.n_added].memory)
        queue.n_added += 1
    if queue.n_added == queue.n_ranges:
        PyThread_release_lock(queue.finished)
