"""The command line. `app` is the entry point of the `gasjax` script."""

from gasjax.cli.commands import app

__all__ = ["app"]
