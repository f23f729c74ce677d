"""tract's Fourier transforms."""
