"""What the kernels of every back end are written with."""
