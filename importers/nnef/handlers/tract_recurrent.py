"""tract's scans and recurrent layers."""
