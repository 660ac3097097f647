"""`--layouts`: calls on transposes, views, derived datatypes, objects and ghost plans."""
