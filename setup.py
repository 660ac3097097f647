"""Builds the compiled core. It is optional: without it pycoll runs over MPI alone."""

import os
import sys
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

core = Extension(
    "pycoll.transport._core",
    ["transport/_core.pyx", *sorted(glob("transport/core/*.c"))],
    depends=sorted(glob("transport/core/*")),
    include_dirs=["transport/core", numpy.get_include()],
    define_macros=[
        ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
        ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),  # it runs with any 2.x, whichever built it
        ("CYTHON_INLINE", "inline __attribute__((always_inline))"),  # a tenth off a short call
    ],
    # No -march and no fast-math: one wheel runs anywhere and gives NumPy's bits.
    extra_compile_args=[
        "-std=gnu11",
        "-O3",
        "-ffp-contract=off",
        "-fvisibility=hidden",
        "-fno-plt",
    ],
)

modules = []
if sys.platform == "linux":
    # Forced, since C that was left by another environment's build suits only that one's NumPy.
    modules = cythonize(
        [core], build_dir="build/cython", include_path=["transport/core"], force=True
    )
    modules[0].optional = not os.environ.get("PYCOLL_REQUIRE_CORE")

setup(ext_modules=modules)
