"""Runs a recipe's own code in child processes, and notes what it reads."""
