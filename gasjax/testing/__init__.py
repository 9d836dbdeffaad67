"""Test a user-defined law before it is fitted to measurements."""

from gasjax.testing.runner import LawError, check_law

__all__ = ["LawError", "check_law"]
