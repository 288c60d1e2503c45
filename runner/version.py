"""The package's version. Asking the installation for it would slow every start."""

__version__ = "0.2.0"
