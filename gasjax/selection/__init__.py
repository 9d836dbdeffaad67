"""The table of methods, stacking, and the default method `auto`."""
