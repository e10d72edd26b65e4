"""The logic of each command other than `run`."""
