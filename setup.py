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
VECTORISED = ("encode", "linalg", "passes", "ranking", "sgd")

# instruction set: (GCC and Clang flags, MSVC flags)
X86_SETS = {
    "baseline": ([], []),
    "avx2": (["-mavx2", "-mfma"], ["/arch:AVX2"]),
    "avx512": (["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"], ["/arch:AVX512"]),
}
SANITIZE = os.environ.get("FASTLOGIT_SANITIZE") == "1"  # set by .ci/sanitize
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": SANITIZE,
    "wraparound": False,
    "initializedcheck": SANITIZE,
    "cdivision": True,
    "auto_pickle": False,
    "autotestdict": False,
    "freethreading_compatible": True,
}


def instruction_sets():
    """Those of the target, which on macOS may be another processor than Python's own, or two."""
    target = sysconfig.get_platform()
    if target.startswith("macosx"):
        target = os.environ.get("ARCHFLAGS") or target.replace("universal2", "x86_64 arm64")
    x86 = "x86_64" in target or "amd64" in target
    arm = "aarch64" in target or "arm64" in target
    if not (x86 or arm):
        raise SystemExit(f"fastlogit needs an x86-64 or a 64-bit ARM processor, not {target}.")
    sets = {"neon": ([], [])} if arm else {}
    for name, (gnu_flags, msvc_flags) in X86_SETS.items() if x86 else ():
        if arm:  # one command compiles for both, and the ARM half would refuse these flags
            gnu_flags = [word for flag in gnu_flags for word in ("-Xarch_x86_64", flag)]
        sets[name] = gnu_flags, msvc_flags
    return sets


def extension(name, source, flags=([], [])):
    module = Extension(
        name,
        [source.as_posix()],
        include_dirs=[KERNELS.as_posix(), (KERNELS / "shared").as_posix(), numpy.get_include()],
        depends=[header.as_posix() for header in KERNELS.rglob("*.h")],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    )
    module.instruction_set_flags = flags
    return module


def extensions():
    for source in sorted(SOURCE.rglob("*.pyx")):
        # A module with a folder of its own, such as passes/passes.pyx, takes the folder's name.
        path = source.parent if source.stem == source.parent.name else source.with_suffix("")
        name = ".".join(path.relative_to(SOURCE).parts)
        if source.stem not in VECTORISED:
            yield extension(name, source)
            continue
        for instruction_set, flags in instruction_sets().items():
            # Cython names a module after its file, so each build gets a one-line file.
            alias = GENERATED / f"{source.stem}_{instruction_set}.pyx"
            text = f'include "{source.relative_to(SOURCE).as_posix()}"\n'
            if not alias.exists() or alias.read_text() != text:
                alias.parent.mkdir(parents=True, exist_ok=True)
                alias.write_text(text)
            yield extension(f"{name}_{instruction_set}", alias, flags)


def translate(modules):
    translated = cythonize(
        modules,
        build_dir=GENERATED.as_posix(),
        include_path=[SOURCE.as_posix()],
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
        elif SANITIZE:
            # Python's own flags may define signed overflow, which MSVC does not.
            checks = ["-DFASTLOGIT_SANITIZE", "-fno-wrapv", "-fstrict-overflow", *SANITIZERS]
            module.extra_compile_args = ["-O1", "-g1", *checks, *gnu_flags]
            module.extra_link_args = SANITIZERS
        else:
            module.extra_compile_args = ["-O3", "-g0", "-fno-math-errno", *gnu_flags]
        super().build_extension(module)


if __name__ == "__main__":
    setup(ext_modules=translate(list(extensions())), cmdclass={"build_ext": BuildExtensions})
