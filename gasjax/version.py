"""The package version, available without installation metadata."""

__version__ = "0.2.0"
