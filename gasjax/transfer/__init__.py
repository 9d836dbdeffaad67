"""Correction of a fitted calibrator for drift."""
