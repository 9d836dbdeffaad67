"""Cross-validation, its scores, and robust weights."""
