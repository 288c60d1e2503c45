"""The Python API: `runner.run` and `runner.Pipeline`."""
