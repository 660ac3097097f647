"""The one path of every call: a queue, its plans and its progress."""
