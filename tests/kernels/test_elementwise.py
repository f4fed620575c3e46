import math
import os
import subprocess
import sys
from decimal import Decimal, localcontext

import numpy as np
import pytest

from fastlogit._kernels import AVAILABLE, load


def worst_ulps(results, inputs, exact):
    with localcontext(prec=60):
        truths = [exact(Decimal(x)) for x in inputs.tolist()]
        return max(
            abs(Decimal(result) - truth) / Decimal(math.ulp(float(truth)))
            for result, truth in zip(results.tolist(), truths, strict=True)
        )


def test_exp_is_within_an_ulp_and_a_half_down_to_subnormals(passes):
    rng = np.random.default_rng(0)
    x = -np.r_[0, rng.uniform(0, 2, 1000), rng.uniform(0, 760, 1000), np.logspace(-20, 0, 101)]
    assert worst_ulps(passes.elementwise("exp", x), x, Decimal.exp) < 1.5


def test_log1p_is_within_two_ulps(passes):
    rng = np.random.default_rng(0)
    x = np.r_[0, 1, rng.uniform(0, 1, 1000), np.logspace(-30, 3, 500), 2**0.5 - 1]
    assert worst_ulps(passes.elementwise("log1p", x), x, lambda v: (1 + v).ln()) < 2


def test_sigmoid_and_its_derivative_are_accurate_in_both_tails(passes):
    z = np.random.default_rng(0).normal(size=1001) * np.logspace(-3, 2.3, 1001)
    assert worst_ulps(passes.elementwise("sigmoid", z), z, lambda v: 1 / (1 + (-v).exp())) < 3
    slope = passes.elementwise("sigmoid_derivative", z)
    assert worst_ulps(slope, z, lambda v: 1 / (2 + v.exp() + (-v).exp())) < 5


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_values_at_every_length(passes, dtype):
    z = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1e30, -1e30] * 3, dtype)
    expected = np.array([np.nan, 1, 0, 0.5, 0.5, 1, 0] * 3, dtype)
    for length in range(len(z)):
        result = passes.elementwise("sigmoid", z[:length].copy())
        np.testing.assert_array_equal(result, expected[:length], strict=True)


@pytest.mark.parametrize("name", AVAILABLE)
def test_each_build_has_its_own_vector_instructions(name):
    assert load("fastlogit._kernels.passes", name).instruction_set == {"baseline": "sse2"}.get(
        name, name
    )


@pytest.mark.parametrize("name", [AVAILABLE[0], "mmx"])
def test_the_environment_overrides_the_choice(name):
    run = subprocess.run(
        [sys.executable, "-c", "import fastlogit; fastlogit.show_config()"],
        env={**os.environ, "FASTLOGIT_SIMD": name},
        capture_output=True,
        text=True,
    )
    if name == "mmx":
        assert "FASTLOGIT_SIMD is 'mmx', but this CPU runs" in run.stderr
    else:
        assert f"instruction set: {name} " in run.stdout
