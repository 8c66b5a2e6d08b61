"""What the command line and the Python API both run.

run.py has planning.py turn a request into a Job, and execution.py prepare and measure that.
bisection.py and checkup.py are series of executions.
"""
