"""The Result, and the views of it that users see."""
