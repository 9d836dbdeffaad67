"""Multilayer perceptrons, trained as committees."""
