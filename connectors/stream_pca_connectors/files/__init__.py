"""Files, folders, globs, URLs and standard input as a source of rows."""
