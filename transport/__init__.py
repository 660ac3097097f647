"""Moving bytes between ranks: the UB operations, tiling, and the back ends. Private to pycoll."""
