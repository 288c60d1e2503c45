"""Loads YAML job files into validated, frozen jobs, whose values carry their file and line for error messages."""
