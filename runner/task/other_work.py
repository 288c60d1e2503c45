"""Unfinished work of an executor that is stored outside its own checkpoint."""


class OtherWork:
    """Work that a run must not discard by accident, and removes once it is superseded. This base class has none."""

    how_to_resume = "--resume"

    def seconds(self) -> float:
        """Returns how long the work took."""
        return 0

    def output_bytes(self) -> int:
        """Returns how much of the output's disk space the work has taken already."""
        return 0

    def discard(self) -> None:
        pass
