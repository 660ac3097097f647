"""Settings, and connecting ranks to each other."""
