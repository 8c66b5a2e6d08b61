"""capture.py starts a process, in which model.py loads a torch model and record.py runs it."""
