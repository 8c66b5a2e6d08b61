"""Turn sweeps, targets, suites and layer lists into cases and targets."""
