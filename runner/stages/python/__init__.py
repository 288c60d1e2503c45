"""The `python` stage, which calls the user's own function or class."""
