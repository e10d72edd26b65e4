"""A first recipe for a model: what `init` writes."""
