"""The reference has every public name, command, option and variable, and its examples run.

Docstrings are read from the sources, as the site reads them.
"""

import ast
import functools
import re
import textwrap

import numpy as np
import pytest

import pycoll
from pycoll._cli import main
from pycoll._session import config
from pycoll.collectives.registry import COLLECTIVES
from tests.compatibility.surface import flags_in, help_of
from tests.support import ROOT
from tools.manual import pictures

REFERENCE = ROOT / "docs/reference"
TEXT = "\n".join(page.read_text() for page in sorted(REFERENCE.glob("*.md")))
ENTRIES = re.findall(r"^::: (\S+)$", TEXT, re.MULTILINE)
# Programs get these from a call, and never by name.
GHOST_PLAN = "pycoll._calls.methods.GhostPlan"
STATS = "pycoll._adapters.mpi4py.communicators.Intracomm.stats"


@functools.cache
def names_in(module):
    """The classes and functions that a module defines, and the modules of those it imports."""
    path = ROOT / module.replace(".", "/")
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    tree = ast.parse(path.read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith("pycoll")]
    found = {alias.name: node.module for node in ours for alias in node.names}
    return found | {node.name: node for node in tree.body if hasattr(node, "name")}


def definitions(module, name):
    """Those of a name and, if it is a class, of its public methods, inherited ones too."""
    node = names_in(module).get(name)
    if node is None:
        return {}
    if isinstance(node, str):
        return definitions(node, name)
    found = {}
    if isinstance(node, ast.ClassDef):
        for base in node.bases:
            found |= definitions(module, ast.unparse(base))
        methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
        found |= {f".{each.name}": each for each in methods if not each.name.startswith("_")}
    return found | {"": node}


def public(path):
    return {path + member: node for member, node in definitions(*path.rsplit(".", 1)).items()}


PUBLIC = public(GHOST_PLAN) | {STATS: public(STATS.removesuffix(".stats"))[STATS]}
for exported in pycoll.__all__:
    PUBLIC |= public(f"pycoll.{exported}")


def section(name, title):
    found = re.search(rf"^{title}:\n((?: .*\n|\n)*)", ast.get_docstring(PUBLIC[name]) + "\n", re.M)
    return textwrap.dedent(found[1]) if found else ""


def parameters_of(function):
    arguments = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    return {name for name in arguments if name not in ("self", "cls")}


def described_in(name, title):
    return set(re.findall(r"^\**(\w+): ", section(name, title), re.MULTILINE))


def run_example(name, **variables):
    example = re.fullmatch(r"```python\n(.+)```\n", section(name, "Examples"), re.DOTALL)
    assert example, f"{name} has no example"
    exec(compile(example[1], name, "exec"), {"np": np, "pycoll": pycoll, **variables})


def test_each_public_name_has_one_entry():
    assert sorted(ENTRIES) == sorted(PUBLIC)
    methods = {name for name in dir(pycoll.Communicator) if not name.startswith("_")}
    assert {f"pycoll.Communicator.{name}" for name in methods} <= set(ENTRIES)


@pytest.mark.parametrize("name", PUBLIC)
def test_an_entry_describes_its_parameters_and_result(name):
    node = PUBLIC[name]
    if isinstance(node, ast.ClassDef):
        fields = {each.target.id for each in node.body if isinstance(each, ast.AnnAssign)}
        if name in ("pycoll.Communicator", "pycoll.Pool"):  # the others' are not for programs
            fields = parameters_of(
                next(f for f in node.body if getattr(f, "name", "") == "__init__")
            )
        described = described_in(name, "Args") | described_in(name, "Attributes")
        assert {field for field in fields if not field.startswith("_")} <= described
        return
    if twin := re.search(r"`([\w.]+)`, which has the same parameters", ast.get_docstring(node)):
        owner = "pycoll" if "." in twin[1] else name.rpartition(".")[0]
        assert parameters_of(node) == described_in(f"{owner}.{twin[1]}", "Args") - {"peer"}
    else:
        assert parameters_of(node) == described_in(name, "Args")
        assert section(name, "Raises") or not parameters_of(node)
    if "property" not in map(ast.unparse, node.decorator_list):
        assert bool(section(name, "Returns")) == (ast.unparse(node.returns) != "None")


@pytest.mark.ranks(3)
@pytest.mark.parametrize("name", [name for name in PUBLIC if ".Pool" not in name])
def test_an_example_runs_on_ranks(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pycoll.Communicator() as comm:
        run_example(name, comm=comm)


@pytest.mark.parametrize("name", [name for name in PUBLIC if ".Pool" in name])
def test_an_example_of_a_pool_runs(name):
    run_example(name)


def test_each_collective_has_its_picture():
    drawn = {name: pictures.draw(*sides) for name, sides in pictures.PICTURES.items()}
    assert drawn == {path.stem: path.read_text() for path in pictures.FOLDER.glob("*.svg")}
    assert set(re.findall(r"pictures/(\w+)\.svg", TEXT)) == set(drawn) >= set(COLLECTIVES)


def flags_listed_for(command):
    page = (REFERENCE / "commands.md").read_text()
    _, heading, rest = page.partition(f"\n## {command}\n")
    assert heading, f"the reference lacks `{command}`"
    cells = re.findall(r"^\| (`-.*?) \|", rest.partition("\n## ")[0], re.MULTILINE)
    return {flag for cell in cells for flag in re.findall(r"`(--?[\w-]+)", cell)}


def test_each_command_is_listed_with_its_options(capsys):
    main.main(["--help"])
    commands = re.findall(r"^  (\w+) ", capsys.readouterr().out, re.MULTILINE)
    assert len(commands) > 8
    for command in commands:
        shown = help_of(command)
        assert flags_listed_for(f"pycoll {command}") == flags_in(shown) - {"-h", "--help"}


def test_the_plugins_options_are_listed():
    source = (ROOT / "pycoll/_pytest/hooks.py").read_text()
    assert flags_listed_for("pytest") == set(re.findall(r'addoption\(\s*"(--[\w-]+)"', source))


def test_each_variable_is_listed():
    folders = [ROOT / name for name in ("pycoll", "launch", "transport", "collectives")]
    sources = [ROOT / "setup.py", *(path for each in folders for path in each.rglob("*.py"))]
    read = {name for path in sources for name in re.findall(r'"(PYCOLL_\w+)"', path.read_text())}
    read |= {f"PYCOLL_{name.upper()}" for name in (*config._PARSERS, *config._OTHER_VARIABLES)}
    page = (REFERENCE / "variables.md").read_text()
    assert set(re.findall(r"^\| `(PYCOLL_\w+)`", page, re.MULTILINE)) == read
