"""Builds the Cython modules: the vectorised ones once per instruction set, the rest once."""

import os
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path("src")
KERNELS = SOURCE / "fastlogit" / "_kernels"
GENERATED = Path("build") / "cython"
VECTORISED = ("passes", "sgd")

# instruction set: (GCC and Clang flags, MSVC flags)
X86_SETS = {
    "baseline": ([], []),
    "avx2": (["-mavx2", "-mfma"], ["/arch:AVX2"]),
    "avx512": (["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"], ["/arch:AVX512"]),
}
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "auto_pickle": False,
    "freethreading_compatible": True,
}


def instruction_sets():
    platform = sysconfig.get_platform()
    if platform.endswith(("x86_64", "amd64")):
        return X86_SETS
    return {"neon" if platform.endswith(("aarch64", "arm64")) else "baseline": ([], [])}


def extension(name, source, flags=([], [])):
    module = Extension(
        name,
        [source.as_posix()],
        include_dirs=[KERNELS.as_posix(), numpy.get_include()],
        depends=[header.as_posix() for header in KERNELS.glob("*.h")],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    )
    module.instruction_set_flags = flags
    return module


def extensions():
    for source in sorted(SOURCE.rglob("*.pyx")):
        name = ".".join(source.relative_to(SOURCE).with_suffix("").parts)
        if source.parent != KERNELS or source.stem not in VECTORISED:
            yield extension(name, source)
            continue
        for instruction_set, flags in instruction_sets().items():
            # Cython names a module after its file, so each build gets a one-line file.
            alias = GENERATED / f"{source.stem}_{instruction_set}.pyx"
            if not alias.exists():
                alias.parent.mkdir(parents=True, exist_ok=True)
                alias.write_text(f'include "{source.name}"\n')
            yield extension(f"{name}_{instruction_set}", alias, flags)


def translate(modules):
    translated = cythonize(
        modules,
        build_dir=GENERATED.as_posix(),
        include_path=[KERNELS.as_posix(), SOURCE.as_posix()],
        compiler_directives=DIRECTIVES,
    )
    flags = {module.name: module.instruction_set_flags for module in modules}
    for module in translated:
        module.instruction_set_flags = flags[module.name]
    return translated


class BuildExtensions(build_ext):
    def finalize_options(self):
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extension(self, module):
        gnu_flags, msvc_flags = module.instruction_set_flags
        if self.compiler.compiler_type == "msvc":
            module.extra_compile_args = msvc_flags
        else:
            module.extra_compile_args = ["-O3", "-g0", "-fno-math-errno", *gnu_flags]
        super().build_extension(module)


if __name__ == "__main__":
    setup(ext_modules=translate(list(extensions())), cmdclass={"build_ext": BuildExtensions})
