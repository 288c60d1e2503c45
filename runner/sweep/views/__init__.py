"""How a sweep is shown: as it goes, and afterwards."""
