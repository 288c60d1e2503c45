"""The `kernel` stage, which runs the user's own OpenCL."""
