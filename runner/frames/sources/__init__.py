"""Reading frames: a Clip for each kind of file, and a Source that joins clips into one sequence."""
