"""Maps from `x` to `y` that know no direction."""
