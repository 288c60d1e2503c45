"""Starts child processes, and carries the messages between them and their parent."""
