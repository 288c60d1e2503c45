"""Scores an executor's output against labels, boxes or masks."""
