"""The `measure` stage, which sums a frame's luma on the device and makes a record of the sums on the host."""
