"""The process that holds a framework. It checks and samples cells, as xbench requests."""
