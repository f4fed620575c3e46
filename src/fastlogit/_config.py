"""What this installation runs on."""

import numpy as np

from fastlogit._kernels import AVAILABLE, CHOSEN


def show_config() -> None:
    """Print the versions, the instruction set in use and the default number of threads."""
    from fastlogit import __version__
    from fastlogit._kernels.cores import count_threads

    print(f"fastlogit {__version__}, NumPy {np.__version__}")
    print(f"instruction set: {CHOSEN} (this CPU runs {', '.join(AVAILABLE)})")
    print(f"threads: {count_threads(None)}")
