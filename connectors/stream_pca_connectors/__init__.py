"""Sources and sinks of rows. Nothing here knows of PCA."""
