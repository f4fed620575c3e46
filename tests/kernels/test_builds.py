"""What an installation must hold, whichever machine built it."""

import platform
import subprocess
import sys
import sysconfig
from importlib.resources import files
from importlib.util import find_spec

import pytest


@pytest.mark.parametrize("module", ["linalg", "passes", "sgd"])
def test_every_instruction_set_of_the_architecture_is_built(module):
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    for name in ["neon"] if is_arm else ["baseline", "avx2", "avx512"]:
        assert find_spec(f"fastlogit._kernels.{module}_{name}")


def test_the_types_are_installed():
    assert (files("fastlogit") / "py.typed").is_file()
    assert (files("fastlogit") / "_serving" / "scorer.pyi").is_file()


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_no_module_turns_the_gil_on():
    script = "import sys; from fastlogit import *; print(sys._is_gil_enabled())"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"False"
