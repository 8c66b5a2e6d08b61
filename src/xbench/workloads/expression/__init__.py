"""A line of the user's own code as a workload."""
