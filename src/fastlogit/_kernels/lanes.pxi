# A pass's rows, spread over threads that live for that pass, so that a fork breaks nothing.
# Rows are cut into lanes by the data's shape alone, and the lanes are added in order: the bits of
# a result do not depend on the number of threads. Helpers never touch Python.

cdef extern from "pythread.h" nogil:
    ctypedef void* PyThread_type_lock
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_free_lock(PyThread_type_lock lock)
    bint PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, bint signals)
    void PyThread_release_lock(PyThread_type_lock lock)
    unsigned long PyThread_start_new_thread(void (*function)(void*) noexcept nogil, void* argument)
    const unsigned long PYTHREAD_INVALID_THREAD_ID

# In the units of `row_cost`.
cdef double LEAST_LANE_COST = 1e5
cdef double LEAST_THREAD_COST = 5e5  # a little more than that of starting one
cdef double MOST_CHUNK_COST = 1.5e8  # between two chances for Ctrl-C

cdef enum:
    MOST_LANES = 64
    SPINS = 4000  # tries at a lock before sleeping on it, as waking up takes about as long


cdef struct Scratch:
    Arena arena
    Workspace work
    GramSpace space


cdef class Pass(Linear):
    """Adds `n_rows` rows into `size` sums. A subclass says how."""

    cdef Py_ssize_t n_rows, size

    cdef void lay_out(self, Scratch* scratch) noexcept nogil:
        lay_out(&self.model, &scratch.work, &scratch.arena)

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* sums
    ) noexcept nogil:
        pass

    cdef bint furnish(self, Scratch* scratch) noexcept nogil:
        """False if there is no memory."""
        self.lay_out(scratch)
        if not allocate(&scratch.arena):
            return False
        self.lay_out(scratch)
        return True

    cdef Arena add_all(self, n_threads) except *:
        """The sums, for the caller to free."""
        cdef double cost = self.n_rows * self.row_cost
        cdef Py_ssize_t n_lanes = 1, n_helpers = 0
        # Each lane has sums of its own, which must be small beside its work and the memory.
        cdef double worth = min(
            cost / max(LEAST_LANE_COST, 100.0 * self.size), max(2.0, 134217728.0 / self.size),
            self.n_rows / 64.0, <double>MOST_LANES,
        )
        if cost < 2 * LEAST_THREAD_COST:
            return self.add_alone()
        while 2 * n_lanes <= worth:
            n_lanes *= 2
        if n_lanes > 1:
            n_helpers = min(count_threads(n_threads), n_lanes, int(cost / LEAST_THREAD_COST)) - 1
        return lead(assemble(self, n_lanes, n_helpers), cost)

    cdef Arena add_alone(self) except *:
        cdef Scratch scratch
        cdef Arena sums = Arena(NULL, NULL, 0)
        scratch.arena = sums
        if self.furnish(&scratch) and allocate_zeros(&sums, self.size):
            self.add_rows(0, self.n_rows, &scratch, sums.start)
        free(scratch.arena.memory)
        if sums.memory == NULL:
            raise MemoryError
        return sums


cdef struct Crew:
    # The caller waits for lanes and not for helpers, since on a busy machine one may not start in
    # time. So the last member to leave frees the crew, and only a lane's owner may touch `job`.
    void* job
    Py_ssize_t n_lanes, lane_rows, chunk_rows
    PyThread_type_lock finished  # held until every lane is added
    PyThread_type_lock lock  # of all below
    Py_ssize_t n_members, n_taken, n_added
    bint stopped  # by Ctrl-C or for lack of memory: the remaining lanes are delivered as they are
    bint[MOST_LANES] delivered
    Arena[MOST_LANES] sums  # the first gathers the others


cdef struct Member:
    Scratch scratch
    Arena* sums  # of its lane, or NULL between lanes
    Py_ssize_t start, stop


cdef inline bint acquire(PyThread_type_lock lock, long long microseconds=-1) noexcept nogil:
    cdef Py_ssize_t _
    for _ in range(SPINS):
        if PyThread_acquire_lock_timed(lock, 0, False):
            return True
    return PyThread_acquire_lock_timed(lock, microseconds, False)


cdef Crew* assemble(Pass job, Py_ssize_t n_lanes, Py_ssize_t n_helpers) except NULL:
    cdef Py_ssize_t _
    cdef Crew* crew = <Crew*>calloc(1, sizeof(Crew))
    if crew == NULL:
        raise MemoryError
    crew.finished, crew.lock = PyThread_allocate_lock(), PyThread_allocate_lock()
    if crew.finished == NULL or crew.lock == NULL:
        disband(crew)
        raise MemoryError
    crew.job, crew.n_lanes, crew.n_members = <void*>job, n_lanes, 1 + n_helpers
    crew.lane_rows = (job.n_rows + GROUP * n_lanes - 1) // (GROUP * n_lanes) * GROUP
    crew.chunk_rows = max(1, <Py_ssize_t>(MOST_CHUNK_COST / job.row_cost) // 32) * 32
    acquire(crew.finished)
    for _ in range(n_helpers):
        if PyThread_start_new_thread(assist, crew) == PYTHREAD_INVALID_THREAD_ID:
            leave(crew)  # the others take its share
    return crew


cdef void leave(Crew* crew) noexcept nogil:
    acquire(crew.lock)
    crew.n_members -= 1
    cdef bint last = crew.n_members == 0
    PyThread_release_lock(crew.lock)
    if last:
        disband(crew)


cdef void disband(Crew* crew) noexcept nogil:
    if crew.finished != NULL:
        PyThread_free_lock(crew.finished)
    if crew.lock != NULL:
        PyThread_free_lock(crew.lock)
    free(crew)


cdef void assist(void* crew) noexcept nogil:
    cdef Member member
    memset(&member, 0, sizeof(Member))
    while advance(<Crew*>crew, &member):
        pass
    free(member.scratch.arena.memory)
    leave(<Crew*>crew)


cdef Arena lead(Crew* crew, double cost) except *:
    cdef Member member
    cdef PyThreadState* state
    cdef bint finished = False
    memset(&member, 0, sizeof(Member))
    try:
        while not finished:
            PyErr_CheckSignals()
            state = release_gil(cost)
            finished = take_turn(crew, &member)
            regain_gil(state)
        if crew.stopped:
            raise MemoryError
        return crew.sums[0]
    except BaseException:
        with nogil:
            halt(crew)
            while not finished:
                finished = take_turn(crew, &member)
        free(crew.sums[0].memory)
        raise
    finally:
        free(member.scratch.arena.memory)
        leave(crew)


cdef bint take_turn(Crew* crew, Member* member) noexcept nogil:
    """The caller's work between two chances for Ctrl-C. Returns whether the pass is finished."""
    cdef Py_ssize_t _
    for _ in range(max(1, crew.chunk_rows // max(1, crew.lane_rows))):
        if not advance(crew, member):
            return acquire(crew.finished, 20_000)
    return False


cdef void halt(Crew* crew) noexcept nogil:
    acquire(crew.lock)
    crew.stopped = True
    PyThread_release_lock(crew.lock)


cdef bint advance(Crew* crew, Member* member) noexcept nogil:
    """Add a chunk of the member's lane, or of the next that is free. False if there is none."""
    acquire(crew.lock)
    cdef bint stopped = crew.stopped
    if member.sums != NULL and (stopped or member.start >= member.stop):
        deliver(crew, member.sums - &crew.sums[0])
        member.sums = NULL
    if member.sums == NULL and crew.n_taken < crew.n_lanes:
        member.sums, member.start = &crew.sums[crew.n_taken], crew.n_taken * crew.lane_rows
        member.stop = min(member.start + crew.lane_rows, (<Pass>crew.job).n_rows)
        crew.n_taken += 1
    PyThread_release_lock(crew.lock)
    if member.sums == NULL or stopped:
        return member.sums != NULL
    if not (
        (member.scratch.arena.memory != NULL or (<Pass>crew.job).furnish(&member.scratch))
        and (member.sums.memory != NULL or allocate_zeros(member.sums, (<Pass>crew.job).size))
    ):
        halt(crew)
        return True
    cdef Py_ssize_t stop = min(member.stop, member.start + crew.chunk_rows)
    (<Pass>crew.job).add_rows(member.start, stop, &member.scratch, member.sums.start)
    member.start = stop
    return True


cdef void deliver(Crew* crew, Py_ssize_t lane) noexcept nogil:
    crew.delivered[lane] = True
    while crew.n_added < crew.n_lanes and crew.delivered[crew.n_added]:
        if crew.n_added:
            if not crew.stopped:
                add_vectors(
                    crew.sums[0].start, 1, crew.sums[crew.n_added].start, (<Pass>crew.job).size
                )
            free(crew.sums[crew.n_added].memory)
        crew.n_added += 1
    if crew.n_added == crew.n_lanes:
        PyThread_release_lock(crew.finished)
