"""Sampling images at given points."""
