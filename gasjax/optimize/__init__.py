"""Least squares, network trainers, the SVR dual and global searches."""
