"""What can be timed: an operator, an expression or a model.

base.py has the seam that each kind fills, and kinds.py the choice between them. This runs in
workers, so it uses only the standard library and NumPy.
"""
