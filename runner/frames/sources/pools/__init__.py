"""The threads that decode photos and videos ahead of the source that reads them."""
