"""Array aliases shared by every layer."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Floats: TypeAlias = "np.ndarray[Any, np.dtype[np.float64]]"
Reals: TypeAlias = "np.ndarray[Any, np.dtype[np.floating[Any]]]"  # float32 or float64
Indices: TypeAlias = "np.ndarray[Any, np.dtype[np.signedinteger[Any]]]"  # int32 or int64
Terms: TypeAlias = "np.ndarray[Any, np.dtype[np.int32]]"
Codes: TypeAlias = "np.ndarray[Any, np.dtype[np.int32]]"
Mask: TypeAlias = "np.ndarray[Any, np.dtype[np.bool]]"
