"""Checkpoints: what an executor saves as it goes, and whether that still holds."""
