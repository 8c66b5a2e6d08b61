"""A whole model as a workload. Only workload.py can be imported without torch."""
