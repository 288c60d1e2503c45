"""The executor that serves one client of `runner serve`."""
