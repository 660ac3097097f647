#!/usr/bin/env bash
# `make newest` and `make floors`: build a wheel, install it outside the checkout, and run the
# quick and the compatibility tests on it. A second argument names another tree to build.
set -euo pipefail
leg=${1:?newest or floors}
checkout=$(cd "$(dirname "$0")/.." && pwd)
source=$(realpath "${2:-$checkout}")
away=$(mktemp -d)
trap 'wait; rm -rf "$away"' EXIT
cd "$away"
mkdir source
git -C "$source" ls-files -z --cached --others --exclude-standard |
    tar -C "$source" --null --ignore-failed-read -T - -c | tar -C source -x
cp -r "$checkout/tests" "$checkout/pyproject.toml" .
export PATH=$away/env/bin:$PATH PYCOLL_REQUIRE_CORE=1 PYCOLL_CFLAGS=-O0

quietly() { local said && said=$("$@" 2>&1) || { echo "$said" && false; }; }
create() { quietly micromamba create --yes --prefix "$away/env" -c conda-forge pip "$@"; }
install() { quietly python -m pip install --no-compile "$@"; }

build() { # a folder, in whose dist/ the wheel will be; then options
    cp -r source "$1"
    quietly python -m build "$@"
}

check() { # what this is, then the tests
    echo "== $1: $(python --version)," \
        $(python -m pip freeze --all | grep -iE '^(numpy|cython|setuptools|pytest|rich|ijson)==') \
        "mpi4py==$(python -c 'import mpi4py; print(mpi4py.__version__)')"
    timeout 600 python -m pytest -q --maxfail 3 "${@:2}"
}

case $leg in
newest)
    create python
    install build hypothesis
    build new
    install "$(echo new/dist/*.whl)[mpich,bfloat16,plot,test]"
    check "newest" tests/quick tests/compatibility
    ;;
floors)
    # Each "name>=version" of pyproject.toml, as "name==version".
    grep -oE '"[A-Za-z0-9_-]+>=[0-9.]+' pyproject.toml | tr -d '"' | sed 's/>=/==/' >floors.txt
    python_floor=$(sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
    # mpi4py 4.0 has no wheels, so take conda-forge's build of that series.
    create "python=$python_floor" "$(sed -n 's/^mpi4py==/mpi4py=/p' floors.txt)" mpich
    # The oldest torch is in constraints.txt, and so is tried by `make test`.
    install $(grep -vE '^(mpi4py|torch)=' floors.txt) build wheel hypothesis
    build new &
    build old --no-isolation
    wait $!
    install old/dist/*.whl
    check "floors" tests/quick tests/compatibility

    # A core that was built against one NumPy runs with another, either way round.
    install --upgrade numpy
    check "built at the floors, run with a later NumPy" tests/quick/test_calls.py
    install --force-reinstall --no-deps new/dist/*.whl "$(grep -m1 ^numpy floors.txt)"
    check "built with the latest tools, run at the floors" tests/quick/test_calls.py
    ;;
*)
    echo "$0: the leg is newest or floors, not $leg" >&2
    exit 2
    ;;
esac
