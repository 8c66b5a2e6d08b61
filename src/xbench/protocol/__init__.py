"""What passes between xbench and a worker, as plain data. Both sides import this.

messages.py has the requests and their replies, and channel.py sends them. work.py and inputs.py say
what to time, calls.py what a model was seen to do, and outputs.py what its result was.
"""
