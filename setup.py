"""Compiles what a call runs through. That is optional: without it, pycoll runs over MPI alone.

A module is compiled if a .pxd file beside it gives its C types. Most are plain Python, and so serve
both ways. Where there is also a .pyx file, that takes the place of the Python one.
"""

import copy
import os
import re
import sys
from pathlib import Path

import Cython
import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

C = Path("transport/core/src")
OWN_SOURCES = {"layer": Path("pycoll/_pmpi/src"), "stacks": Path("pycoll/_system/src")}
C_SOURCES = {
    "accumulator": ["accumulator.c"],
    "executor": ["executor.c", "program.c", "sweep.c", "convert.c", "link.c", "typemap.c"],
    "typemaps": ["typemap.c", "sweep.c"],
    "link": ["link.c"],
    "pipes": ["link.c"],
}
DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,  # annotations are for mypy, and say nothing of C
    "infer_types": True,
    "auto_pickle": False,
    "binding": False,  # built-in methods are quicker to call
    "embedsignature": True,
    "embedsignature.format": "clinic",
}
# No -march and no fast-math: one wheel runs anywhere and gives NumPy's bits.
FLAGS = ["-std=gnu11", "-ffp-contract=off", "-fvisibility=hidden", "-fno-plt", "-Wno-array-bounds"]
# These come last, so that a build that is only for tests can ask for a quicker -O.
LAST_FLAGS = os.environ.get("PYCOLL_CFLAGS", "").split()
WORKERS = min(os.cpu_count() or 1, 8)
CIMPORT = re.compile(r"^from (\S+) cimport (\([^)]*\)|.*)", re.MULTILINE)
GENERATED = Path(f"build/cython-{Cython.__version__}")


def sources():
    """The modules to compile. Not `system`: its .pxd is the same in C, and needs no module."""
    for folder in map(Path, ("pycoll", "transport")):
        for root, _, names in os.walk(folder):  # which does not follow the links in pycoll/
            for path in sorted(Path(root, name) for name in names):
                typed = path.with_suffix(".pxd").exists() and not path.with_suffix(".pyx").exists()
                if path.suffix == ".pyx" or (
                    path.suffix == ".py" and typed and path.stem != "system"
                ):
                    yield path


def extension(path):
    name = ".".join(path.with_suffix("").parts).removeprefix("pycoll.")
    in_c = [str(C / file) for file in C_SOURCES.get(path.stem, ()) if path.suffix == ".pyx"]
    headers = [*C.glob("*.h"), *Path("pycoll/_util").glob("*.h")]
    if own := OWN_SOURCES.get(path.stem):
        in_c = sorted(map(str, own.glob("*.c")))
        headers = {*own.glob("*.h"), *OWN_SOURCES["stacks"].glob("*.h")}
    level = "-O3" if path.suffix == ".pyx" else "-O2"
    return Extension(
        f"pycoll.{name}",
        [str(path), *in_c],
        depends=sorted(map(str, headers)),
        include_dirs=[
            str(own or C),
            str(OWN_SOURCES["stacks"]),
            "pycoll/_util",
            numpy.get_include(),
        ],
        libraries=["dl", "pthread"] * bool(own),
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),  # it runs with any 2.x
            ("CYTHON_CLINE_IN_TRACEBACK", "0"),
        ],
        extra_compile_args=[*FLAGS, level, "-g0", *LAST_FLAGS],
    )


def declarations(path, found):
    """Add the .pxd files that a source reads, directly or not."""
    if path.exists() and path not in found:
        found.add(path)
        declarations(path.with_suffix(".pxd"), found)
        for package, names in CIMPORT.findall(path.read_text()):
            base = Path(*package.split("."))
            for module in (base, *(base / name for name in re.findall(r"\w+", names))):
                declarations(module.with_suffix(".pxd"), found)
    return found


def remove_if_stale(path):
    """Cython misses `from package cimport module`, and a stale module has the wrong layouts."""
    made = GENERATED / path.with_suffix(".c")
    newest = max(each.stat().st_mtime for each in declarations(path, set()))
    if made.exists() and made.stat().st_mtime < newest:
        made.unlink()


class AllOrNothing(build_ext):
    """Compiled modules call each other in C, so a part of them is of no use."""

    def run(self):
        # Not in a temporary folder, so that only what changed is built again.
        if self.editable_mode:
            self.build_lib, self.build_temp = "build/editable", "build/editable-objects"
        super().run()

    def build_extensions(self):
        self.parallel = WORKERS
        try:
            super().build_extensions()
        except (BaseError, CCompilerError) as error:
            if os.environ.get("PYCOLL_REQUIRE_CORE"):
                raise
            self.warn(f"the compiled core is left out: {error}")
            for module in self.extensions:
                Path(self.get_ext_fullpath(module.name)).unlink(missing_ok=True)
            self.extensions = []

    def build_extension(self, module):
        """Each has its own folder for objects, since several share C sources and build at once."""
        alone = copy.copy(self)
        alone.build_temp = os.path.join(self.build_temp, module.name)
        build_ext.build_extension(alone, module)


if __name__ == "__main__":
    modules = []
    if sys.platform == "linux":
        if not Path("pycoll/transport").exists():  # Cython needs it, and an sdist holds no links
            Path("pycoll/transport").symlink_to("../transport")
        for source in sources():
            remove_if_stale(source)
        modules = cythonize(
            [extension(path) for path in sources()],
            build_dir=str(GENERATED),
            compiler_directives=DIRECTIVES,
            nthreads=WORKERS,
        )
    setup(ext_modules=modules, cmdclass={"build_ext": AllOrNothing})
