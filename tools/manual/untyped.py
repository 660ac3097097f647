"""Leaves annotations out of the reference: most are `Any`, and the docstrings say more."""

import griffe


class Untyped(griffe.Extension):
    def on_function(self, *, func: griffe.Function, **_: object) -> None:
        func.returns = None
        for parameter in func.parameters:
            parameter.annotation = None

    def on_attribute(self, *, attr: griffe.Attribute, **_: object) -> None:
        attr.annotation = None
