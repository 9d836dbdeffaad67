"""The ways from a reading to concentrations."""
