"""Timings of gasjax and of peers, the comparable libraries. They need the `bench` extra."""
