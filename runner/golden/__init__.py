"""Compares an executor's frames or records with their expected values, the golden, as they are produced."""
