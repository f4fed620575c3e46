"""What this installation runs on."""

import numpy as np

from fastlogit._kernels import AVAILABLE, CHOSEN
from fastlogit._public import public
from fastlogit._version import __version__


@public
def show_config() -> None:
    """Print the versions, the instruction set in use and the default number of threads.

    Examples
    --------
    >>> import fastlogit as fl
    >>> fl.show_config()
    fastlogit ..., NumPy ...
    instruction set: ...
    threads: ...
    """
    from fastlogit._kernels.cores import count_threads

    print(f"fastlogit {__version__}, NumPy {np.__version__}")
    print(f"instruction set: {CHOSEN} (this CPU runs {', '.join(AVAILABLE)})")
    print(f"threads: {count_threads(None)}")
