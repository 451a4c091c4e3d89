"""Writing rows of results to files and to standard output."""
