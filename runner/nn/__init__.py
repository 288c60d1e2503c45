"""The network compiler, which turns an ONNX or NNEF model into kernel launches for the `network` stage.

A model goes through these modules in order: `opening` reads its files; `fitting` has an importer build a Graph for the
frames' shape; the `passes` merge layers; and `lowering` allocates memory and picks kernels from `kernels`.
"""
