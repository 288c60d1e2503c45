"""The `tiles` stage."""
