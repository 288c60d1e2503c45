"""Shards: ranges of one executor's input that run apart, and what they leave for the join that ends them."""
