"""The network compiler: import, infer shapes, fold, fuse, choose kernels, lower to a Plan's steps."""
