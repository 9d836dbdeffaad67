"""Detection limits, Fisher information and experimental design."""
