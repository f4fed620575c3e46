import pytest

from fastlogit._kernels import AVAILABLE, load


@pytest.fixture(params=AVAILABLE)
def passes(request):
    """Each build of the passes that this CPU can run."""
    return load("fastlogit._kernels.passes", request.param)


@pytest.fixture(params=AVAILABLE)
def linalg(request):
    """Each build of the linear algebra that this CPU can run."""
    return load("fastlogit._kernels.linalg", request.param)
