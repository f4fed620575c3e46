"""Cython kernels. Some are built once per instruction set, and one build is picked here."""

import os
from importlib import import_module
from types import ModuleType

from fastlogit._kernels.cpu import instruction_sets

AVAILABLE = instruction_sets()
CHOSEN = os.environ.get("FASTLOGIT_SIMD") or AVAILABLE[-1]
if CHOSEN not in AVAILABLE:
    raise ImportError(f"FASTLOGIT_SIMD is {CHOSEN!r}, but this CPU runs {', '.join(AVAILABLE)}.")


def load(name: str, instruction_set: str = CHOSEN) -> ModuleType:
    """One build of a vectorised module, which is in this package unless its name is dotted."""
    whole_name = name if "." in name else f"{__name__}.{name}"
    return import_module(f"{whole_name}_{instruction_set}")
