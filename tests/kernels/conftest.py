import pytest

from fastlogit._kernels import AVAILABLE, load


@pytest.fixture(params=AVAILABLE)
def passes(request):
    """Each build of the kernels that this CPU can run."""
    return load("fastlogit._kernels.passes", request.param)
