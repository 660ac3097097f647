"""Arguments in, results out: each kind of call, as the engine runs it."""
