"""A whole model in a worker.

builder.py builds, exports and records a user's model before anything is timed. on_torch.py and
on_graph.py are the two workloads. Only on_graph.py and base.py can be imported without torch.
"""
