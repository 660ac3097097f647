"""Importing this stubs torchvision, which Heat imports for its image data sets alone."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

_package, _datasets, _transforms = _modules = [
    module_from_spec(ModuleSpec(f"torchvision{part}", None))
    for part in ("", ".datasets", ".transforms")
]
vars(_package).update(datasets=_datasets, transforms=_transforms)
vars(_datasets)["MNIST"] = vars(_transforms)["Compose"] = object
sys.modules.update({module.__name__: module for module in _modules})
