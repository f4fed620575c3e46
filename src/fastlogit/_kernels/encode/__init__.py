"""Stands for the build of encode.pyx that suits this CPU."""

import sys

from fastlogit._kernels import load

sys.modules[__name__] = load(__name__)
