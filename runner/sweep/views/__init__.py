"""The views of a sweep: its progress while it runs, and its tables, plots and files afterwards."""
