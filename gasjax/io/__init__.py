"""Delimited text, workbooks, JCAMP-DX, dates and column names."""
