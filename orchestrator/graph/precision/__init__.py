"""Gives every node a type, and writes those types into the graph."""
