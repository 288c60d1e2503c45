"""The `expr` stage: syntax.py parses an expression, and operations.py has its arithmetic in OpenCL C and NumPy."""
