"""What the command line and the Python API both run.

run.py takes a request through planning.py to a job.py, which prepares and measures it.
bisection.py and checkup.py are series of jobs.
"""
