"""Leaves annotations out of the reference: most are `Any`, and the docstrings say more."""

import griffe


class Untyped(griffe.Extension):
    def on_function(self, *, func, **_):
        func.returns = None
        for parameter in func.parameters:
            parameter.annotation = None

    def on_attribute(self, *, attr, **_):
        attr.annotation = None
