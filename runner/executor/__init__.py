"""The code that runs in child processes. Only the fork server imports it, by name."""
