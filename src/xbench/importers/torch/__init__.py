"""A torch model as a layer list.

capture.py starts a process in which model.py loads the user's file and record.py runs it. Only
those two import torch. reader.py turns the recording into layers.
"""
