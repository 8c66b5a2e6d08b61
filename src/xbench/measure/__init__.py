"""From cases and targets to results. Nothing here prints or exits.

scheduler.py cuts the cases into windows, and window.py samples one. That gives plain data
(samples.py), of which speed.py, estimates.py and budget.py are pure functions. Everything that
touches a clock or a process goes through runtime/host.py.
"""
