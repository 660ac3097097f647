"""Noticing and explaining trouble. It sees a communicator only through `view.View`."""
