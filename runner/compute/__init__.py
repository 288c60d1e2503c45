"""Plans, and the devices that run them. Only this package imports pyopencl."""
