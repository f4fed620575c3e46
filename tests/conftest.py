import os

# The reference's small products run far slower on a busy machine if BLAS spins up threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
