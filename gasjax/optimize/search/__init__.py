"""Derivative-free global searches. `gasjax.search` exports them."""
