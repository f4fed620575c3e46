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
    """One build of a vectorised module, given its dotted name."""
    return import_module(f"{name}_{instruction_set}")
