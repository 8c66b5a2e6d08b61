"""The process that holds a framework: boot, protocol, check and the timed loop."""
