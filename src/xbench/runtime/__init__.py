"""The machine, and the processes that run on it. Nothing here knows what is being timed."""
