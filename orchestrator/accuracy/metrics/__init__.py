"""The measures of how far one output is from the reference."""
