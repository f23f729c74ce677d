"""tract's sampling of images."""
