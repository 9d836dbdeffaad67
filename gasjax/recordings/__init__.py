"""From continuous recordings to steady-state samples."""
