"""Other ways to write parts of a graph, which may make its engine faster."""
