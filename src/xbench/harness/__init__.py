"""What every workload is timed and checked with: the clock, the heap, and a test of agreement."""
