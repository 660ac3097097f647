"""Ufuncs for those of MPI's predefined ops that NumPy lacks. Only the compiled core has them.

`land`, `lor` and `lxor` take unsigned integers. `minloc_double_int` and its like take pairs that
are viewed as complex numbers. All are commutative.
"""

import numpy as np

BY_NAME: dict[str, np.ufunc] = {}
