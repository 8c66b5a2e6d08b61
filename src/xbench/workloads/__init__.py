"""What can be timed: an operator, an expression or a model.

base.py has the seam that each kind fills, and kinds.py finds a case's. This runs in workers, so it
uses only the standard library and NumPy.
"""
