"""What the command line and the Python API both run: a job, a bisection, a device check."""
