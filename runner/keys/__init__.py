"""Values that remember where they were written, and the models that check them."""
