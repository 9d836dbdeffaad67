"""Compilation, its cache, padding, batching, devices and precision."""
