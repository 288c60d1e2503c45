"""The `resize` stage."""
