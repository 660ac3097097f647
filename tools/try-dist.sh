#!/usr/bin/env bash
# `make dist`: build the sdist and a manylinux wheel, and try them outside the checkout: the one wheel
# under each MPI named, with no compiler; then the git URL, and the sdist with no compiler.
set -euo pipefail
checkout=$PWD
rm -rf dist
PYCOLL_REQUIRE_CORE=1 python -m build >/dev/null # the wheel is built from the sdist
auditwheel repair --wheel-dir dist dist/*-linux_*.whl
rm dist/*-linux_*.whl
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT
cd "$away"

try() { # MPI, what to install, the transport that it must end up on
    [ -d "$1" ] || python -m venv "$1"
    "$1/bin/pip" uninstall --quiet --yes pycoll-mpi 2>/dev/null
    "$1/bin/pip" install --quiet --no-cache-dir -c "$checkout/constraints.txt" "$1" "$2"
    echo "$2 under $1:"
    timeout 300 "$1/bin/pycoll" run -n 3 -m pycoll.bench -s 8,1M --rounds 1 >table.txt
    grep "$3's" table.txt # the heading names the best transport that there is
    grep ^Verdict table.txt
}

for mpi in "$@"; do CC=false try "$mpi" "$checkout"/dist/*manylinux*.whl shm; done
try "$1" "git+file://$checkout" shm
CC=false try "$1" "$checkout"/dist/*.tar.gz mpi
