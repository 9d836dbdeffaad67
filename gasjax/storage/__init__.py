"""The model file: its container, schema and migrations."""
