"""The recipe and lock file formats, and the table of GPUs."""
