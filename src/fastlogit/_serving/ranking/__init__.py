"""Stands for the build of ranking.pyx that suits this CPU."""

import sys

from fastlogit._kernels import load

sys.modules[__name__] = load(__name__)
