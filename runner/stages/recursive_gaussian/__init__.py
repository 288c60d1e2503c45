"""The `recursive_gaussian` stage."""
