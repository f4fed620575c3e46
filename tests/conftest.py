import os
import signal

# The reference's small products run far slower on a busy machine if BLAS spins up threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A shell's background job ignores Ctrl-C, and the tests that interrupt a fit would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
