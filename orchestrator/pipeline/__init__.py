"""Scheduler, their cache and the executors that run them."""
