"""From cases and targets to results. Nothing here prints or exits.

scheduler.py cuts the cases into windows that fit in memory, window.py samples one for as long as
budget.py allows, in the fresh processes of rounds.py, and outcome.py turns its samples into results
with analysis/estimator.py.
"""
