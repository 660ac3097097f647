"""`python -m pycoll.bench --everyday`: the calls that programs make, each beside its twin."""
