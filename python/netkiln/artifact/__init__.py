"""What the compiler writes and the runtime reads: the `.vmfb`, its record, and the `.irpa`."""
