"""The parts of a network in which the frame's values decide which positions are read or written."""
