"""Reading frames: a Reader for each kind of file, and Sources, which present an input's files as one sequence."""
