"""Proposals, suppression and feature pyramids."""
