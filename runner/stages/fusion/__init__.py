"""Generates one kernel from a chain of stages that are each an expression of their input's samples."""
