"""The machine, and the processes that run on it. Nothing here knows what is being timed.

A command chooses its cores (placement), starts a worker for each target (pool), and has
it fork a process for each round (processes, connection). The other modules observe the machine:
what it is (machine, cards), who else uses it (neighbours, lock), and how fast it is (references,
history).
"""
