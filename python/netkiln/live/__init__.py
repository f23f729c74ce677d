"""Models that a program holds as objects. Each is saved to memory, and read as its file is."""
