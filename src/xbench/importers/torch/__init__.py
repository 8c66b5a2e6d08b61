"""A torch model as a layer list, from the calls that capture/record.py wrote down."""
