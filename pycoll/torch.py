"""Importing this registers the back end "pycoll" with `torch.distributed`.

torch does that by itself on import, unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0.
"""

from pycoll._adapters.torch import register as _register

__all__: list[str] = []

try:
    _register()
except ModuleNotFoundError as error:
    if error.name == "torch":
        error.add_note("pycoll.torch needs torch: pip install 'pycoll-mpi[torch]'")
    raise
