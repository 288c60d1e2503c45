"""The machinery of job keys: values that carry their file and line, and the models that validate them."""
