"""Plans, and the code that runs them on OpenCL devices. Only this package imports pyopencl."""
