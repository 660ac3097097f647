"""Compiles what a call runs through. That is optional: without it, pycoll runs over MPI alone.

A module is compiled if a .pxd file beside it gives its C types. Most are plain Python, and so serve
both ways. Where there is also a .pyx file, that takes the place of the Python one.
"""

import gc
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import connection, get_context
from pathlib import Path

import Cython
import numpy
from Cython.Build.SharedModule import generate_shared_module
from Cython.Compiler import Errors, Main
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError
from setuptools.modified import newer_group

C = Path("transport/core/src")
OWN_SOURCES = {"layer": Path("pycoll/_pmpi/src"), "stacks": Path("pycoll/_system/src")}
C_SOURCES = {
    "accumulator": ["accumulator.c"],
    "executor": ["executor.c", "program.c", "sweep.c", "convert.c", "link.c", "typemap.c"],
    "typemaps": ["typemap.c", "sweep.c"],
    "link": ["link.c"],
    "pipes": ["link.c"],
}
SUPPORT = "pycoll._util.cython_support"  # what Cython would otherwise repeat in each module
DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,  # annotations are for mypy, and say nothing of C
    "infer_types": True,
    "auto_pickle": False,
    "binding": False,  # built-in methods are quicker to call
    "embedsignature": True,
    "embedsignature.format": "clinic",
}
MACROS = [
    ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
    ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),  # it runs with any 2.x
    ("CYTHON_CLINE_IN_TRACEBACK", "0"),
]
# No -march and no fast-math: one wheel runs anywhere and gives NumPy's bits.
FLAGS = "-std=gnu11 -ffp-contract=off -fvisibility=hidden -fno-plt -Wno-array-bounds -g0".split()  # noqa: SIM905
# Cython marks so what runs once, at import.
GCC_AT_IMPORT = '-DCYTHON_SMALL_CODE=__attribute__((cold, optimize("O0")))'
# Compiled Python is calls, tests and reference counts. These passes make it as short as -O2 does.
GCC_FOR_PYTHON = """
    -O1 -finline-small-functions -fpartial-inlining -foptimize-sibling-calls -fipa-ra -fcaller-saves
    -flra-remat -fpeephole2 -fexpensive-optimizations -freorder-blocks-algorithm=stc
    -fno-tree-pta -fno-ipa-modref -fno-tree-dse -fno-dse -fno-tree-reassoc -fno-tree-slsr
    -fno-tree-bit-ccp -fno-tree-loop-optimize -fno-move-loop-invariants
""".split()  # noqa: SIM905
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


def name_of(path):
    return "pycoll." + ".".join(path.with_suffix("").parts).removeprefix("pycoll.")


def generated(name):
    return str(GENERATED / f"{name}.c")


def extension(path):
    """Its sources are Cython's C, and then any that is hand-written."""
    in_c = [C / file for file in C_SOURCES.get(path.stem, ()) if path.suffix == ".pyx"]
    if own := OWN_SOURCES.get(path.stem):
        in_c = sorted(own.glob("*.c"))
    folders = [own or C, OWN_SOURCES["stacks"], Path("pycoll/_util")]
    return Extension(
        name_of(path),
        [generated(name_of(path)), *map(str, in_c)],
        depends=["setup.py", *(str(file) for each in folders for file in each.glob("*.h"))],
        include_dirs=[*map(str, folders), numpy.get_include()],
        libraries=["dl", "pthread"] * bool(own),
        define_macros=MACROS,
    )


def declarations(path, found):
    """Add the files that Cython reads for a source, directly or not."""
    if path.exists() and path not in found:
        found.add(path)
        declarations(path.with_suffix(".pxd"), found)
        text = path.read_text()
        for included in re.findall(r'^include "(.*)"', text, re.MULTILINE):
            declarations(path.with_name(included), found)
        for package, names in CIMPORT.findall(text):
            base = Path(*package.split("."))
            for module in (base, *(base / name for name in re.findall(r"\w+", names))):
                declarations(module.with_suffix(".pxd"), found)
    return found


def translate(paths):
    """Write the C of those that have changed. `cythonize` would take twice as long, since it reads
    each .pxd again for each module, and it misses changes behind `from package cimport module`.
    """
    gc.disable()  # what Cython makes stays in use, so a search for garbage is wasted
    GENERATED.mkdir(parents=True, exist_ok=True)
    options = Main.CompilationOptions(include_path=["."], compiler_directives=DIRECTIVES)
    if newer_group(["setup.py"], generated(SUPPORT)):
        support = Main.CompilationOptions(options, shared_c_file_path=generated(SUPPORT))
        support.module_name, support.shared_utility_features_disabled = (
            SUPPORT,
            ["AutoPickle", "MemoryView"],
        )
        generate_shared_module(support)
    options.shared_utility_qualified_name = SUPPORT

    reads = {path: declarations(path, set()) for path in paths}
    stale = [p for p in paths if newer_group(["setup.py", *reads[p]], generated(name_of(p)))]
    shared = {file for path in stale for file in reads[path] if file.suffix == ".pxd"}
    context = Main.Context.from_options(options)
    Errors.init_thread()
    Errors.open_listing_file(None)
    # Each comes after those that it needs, so that Cython files it under its full name.
    for file in sorted(shared, key=lambda file: (len(declarations(file, set())), file)):
        context.find_module(name_of(file))
    if Errors.get_errors_count():
        sys.exit("Cython found errors in the .pxd files")

    # Translating a module alters the declarations, so each has a process with a copy of them.
    children = []
    for path in stale:
        unread = set(map(name_of, shared)) - set(map(name_of, reads[path]))
        running = [child.sentinel for child in children if child.is_alive()]
        if len(running) >= WORKERS:
            connection.wait(running)
        children.append(
            get_context("fork").Process(target=translate_one, args=(path, context, unread))
        )
        children[-1].start()
    for child in children:
        child.join()
    if any(child.exitcode for child in children):
        sys.exit("Cython failed")


def translate_one(path, context, unread):
    for name in unread:  # or the module would get their inline functions and headers
        context.pxds.pop(name, None)
    context.options.output_file = generated(name_of(path))
    result = Main.compile_single(str(path), context.options, name_of(path), context=context)
    sys.exit(result.c_file is None)


class AllOrNothing(build_ext):
    """Compiled modules call each other in C, so a part of them is of no use."""

    def run(self):
        # Not in a temporary folder, so that only what changed is built again.
        if self.editable_mode:
            self.build_lib = "build/editable"
            self.build_temp = f"build/editable-objects-{sys.implementation.cache_tag}"
        super().run()

    def build_extensions(self):
        self.parallel = WORKERS
        self.depend_on_flags()
        try:
            self.compile_hand_written()  # first, since that soon shows if there is no compiler
            translate(list(sources()))
            self.choose_flags()
            super().build_extensions()
        except (BaseError, CCompilerError) as error:
            if os.environ.get("PYCOLL_REQUIRE_CORE"):
                raise
            self.warn(f"the compiled core is left out: {error}")
            for module in self.extensions:
                Path(self.get_ext_fullpath(module.name)).unlink(missing_ok=True)
            self.extensions = []

    def depend_on_flags(self):
        """Staleness goes by files' times, so a file changes when PYCOLL_CFLAGS does."""
        stamp, flags = Path(self.build_temp, "flags"), " ".join(LAST_FLAGS)
        if not stamp.exists() or stamp.read_text() != flags:
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.write_text(flags)
        for module in self.extensions:
            module.depends.append(str(stamp))

    def compile_hand_written(self):
        """Each file once, though several modules link it."""
        users = {file: module for module in self.extensions for file in module.sources[1:]}

        def object_of(file):
            [made] = self.compiler.object_filenames([file], output_dir=self.build_temp)
            if self.force or newer_group([file, *users[file].depends], made):
                folders, flags = users[file].include_dirs, [*FLAGS, "-O3", *LAST_FLAGS]
                self.compiler.compile(
                    [file], self.build_temp, MACROS, folders, extra_postargs=flags
                )
            return made

        with ThreadPoolExecutor(WORKERS) as pool:
            objects = dict(zip(users, pool.map(object_of, users), strict=True))
        for module in self.extensions:
            module.extra_objects = [objects[file] for file in module.sources[1:]]
            module.depends += module.extra_objects
            del module.sources[1:]

    def choose_flags(self):
        trial = [*self.compiler.compiler_so, *GCC_FOR_PYTHON, "-Werror", "-E", "-xc", os.devnull]
        is_gcc = subprocess.run(trial, capture_output=True).returncode == 0
        in_python = {name_of(path) for path in sources() if path.suffix == ".py"}
        for module in self.extensions:
            level = ["-O3"]
            if module.name in in_python:
                level = GCC_FOR_PYTHON if is_gcc else ["-O2"]
            module.extra_compile_args = [*FLAGS, *[GCC_AT_IMPORT] * is_gcc, *level, *LAST_FLAGS]


if __name__ == "__main__":
    modules = []
    if sys.platform == "linux":
        if not Path("pycoll/transport").exists():  # Cython needs it, and an sdist holds no links
            Path("pycoll/transport").symlink_to("../transport")
        modules = [*map(extension, sources()), Extension(SUPPORT, [generated(SUPPORT)])]
    setup(ext_modules=modules, cmdclass={"build_ext": AllOrNothing})
