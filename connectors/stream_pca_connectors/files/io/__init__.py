"""Finding files, getting their bytes, and keeping track of them as they grow and move."""
