"""INT8 and FP8: where Q/DQ pairs go, and with which scales."""
