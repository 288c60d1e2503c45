"""The stages `blend` and `draw`. Each puts a gray image of the frame's size on the device, and paints by that."""
