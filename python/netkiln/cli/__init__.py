"""The commands `netkiln` and `netkiln-opt`."""
