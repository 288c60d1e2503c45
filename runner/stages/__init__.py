"""The stages of a pipeline, a module each, and their lowering to a Plan."""
