"""What stages share: their base classes, and the code that turns a list of them into a Plan."""
