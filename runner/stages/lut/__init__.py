"""The `lut` stage."""
