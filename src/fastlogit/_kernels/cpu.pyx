"""CPU detection, built without vector flags so that it runs anywhere."""

cdef extern from "cpu.h":
    int cpu_level()


def instruction_sets():
    """The builds that this machine can run, the fastest last."""
    cdef int level = cpu_level()
    return ("neon",) if level < 0 else ("baseline", "avx2", "avx512")[:level + 1]
