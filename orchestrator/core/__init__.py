"""Errors, findings and the records that the layers exchange."""
