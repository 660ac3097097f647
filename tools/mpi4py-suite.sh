#!/usr/bin/env bash
# `make mpi4py-suite`: mpi4py's own tests. Those of its collectives must pass on an accelerated
# COMM_WORLD, and all must give the same verdicts under --check and --trace as plain.
set -euo pipefail
version=$(python -c "import mpi4py; print(mpi4py.__version__)")
tests=build/mpi4py-$version/test
if [ ! -d "$tests" ]; then
    python -m pip download --quiet --no-deps --no-binary mpi4py --no-build-isolation -d build "mpi4py==$version"
    tar -xzf "build/mpi4py-$version.tar.gz" -C build
fi
# The pattern picks test_cco_buf.py, test_cco_vec.py and test_cco_obj.py.
for ranks in 1 2 3 5; do
    timeout 1800 pycoll run -n $ranks --accelerate tools/accelerated_share.py \
        -m unittest discover -q -s "$tests" \
        -p 'test_cco_[bvo][ueb][fcj].py'
done

verdicts=$(mktemp -d)
trap 'rm -rf "$verdicts"' EXIT
whole() { # a name, then options
    mkdir "$verdicts/$1"
    timeout 1800 pycoll run -n 2 "${@:2}" tools/mpi4py_verdicts.py "$tests" "$verdicts/$1"
    diff -r "$verdicts/plain" "$verdicts/$1"
    echo "$1: $(head -1 "$verdicts/$1/0.txt"), with the verdicts of the plain run"
}
whole plain
whole check --check
whole trace --trace "$verdicts/trace.json"
