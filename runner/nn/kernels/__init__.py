"""The OpenCL kernels of networks, and the code that plans their launches for each kind of layer."""
