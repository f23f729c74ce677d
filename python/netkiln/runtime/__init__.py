"""Runs artifacts, with nothing but NumPy and IREE's runtime."""
