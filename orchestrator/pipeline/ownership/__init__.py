"""What in a folder of results is this tool's to replace, and on behalf of which recipe."""
