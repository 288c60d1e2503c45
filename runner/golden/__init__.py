"""Compares frames with what they should be, as they stream past."""
