"""Generates one kernel from a chain of stages that are each an expression of their input's samples.

Each stage adds a `Pixels` to a chain (pixels.py). `fused_launch` (kernel.py) asks the last one for the samples of an
output cell, and each asks the one before it, down to the loads from the stored frame. They write OpenCL C to a
`CodeEmitter` (code.py), and pass positions as an `Index` (index.py). stores.py emits the stores, and cpu.cl and gpu.cl
have the loops around the generated code. A stage that combines values also reads side inputs: further stored frames,
each of which is one more argument of the kernel.

A cell is the samples that a plane repeats, such as the r, g and b of one pixel. A grid is the resolution of a plane or
a component, which is lower for subsampled chroma. A lane is one element of a vector, and a uniform value is the same in
all lanes.
"""
