"""The views of a run that users see: progress, the terminal table, HTML, JUnit XML and traces."""
