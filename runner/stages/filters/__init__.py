"""The stages whose output pixel comes from a neighbourhood of input pixels: convolve, median, erode, dilate and warp.

They have kernels of their own, which take one plane at a time (planes.py). All but warp slide a window over the plane,
and share the two schedules in sliding.py.
"""
