"""The functions that stages run. They are imported only on a cache miss."""
