"""Frame specs and pixel formats, and the sources and sinks that read and write frames."""
