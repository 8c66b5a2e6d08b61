"""Run a user's torch model in a process of its own, and bring back the operators that it called."""
