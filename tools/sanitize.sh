#!/usr/bin/env bash
# `make sanitize`: the tests of data and ops, on a copy whose extension is built with
# AddressSanitizer and UndefinedBehaviorSanitizer.
set -euo pipefail
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -a pycoll collectives transport launch tests setup.py pyproject.toml README.md "$copy"
cd "$copy"
find . -name '*.so' -delete

flags="-fsanitize=address,undefined -fno-sanitize-recover=all"
PYCOLL_REQUIRE_CORE=1 PYCOLL_CFLAGS="$flags -O0 -g1" LDFLAGS="$flags" \
    python setup.py -q build_ext --inplace

# Python and MPI leak on purpose at exit. MPICH's UCX has memory hooks that clash with the
# sanitizer's, and its probe for single copy overruns a buffer of its own.
export ASAN_OPTIONS=detect_leaks=0 UCX_MEM_EVENTS=no UCX_TLS=posix,self PYTHONPATH="$copy"
LD_PRELOAD="$(cc -print-file-name=libasan.so) $(cc -print-file-name=libstdc++.so)"
export LD_PRELOAD
python -c "import pycoll.transport.core.executor as core; assert core.COMPILED and core.__file__.startswith('$copy')"
# A report goes straight to the descriptor and ends the process, so pytest must not capture that.
setarch "$(uname -m)" -R python -m pytest -q -x --capture=sys -k "3ranks or compiled" \
    tests/pycoll/_calls tests/pycoll/_runtime/test_{repeats,messages}.py tests/collectives/test_on_ranks.py \
    tests/pycoll/_adapters/test_datatype_trees.py tests/transport/test_typemaps.py
setarch "$(uname -m)" -R python -m pytest -q -x tests/pycoll/_pmpi \
    -k "(every_call_gives and (stats or ethernet)) or allows or tags or neighbour"
