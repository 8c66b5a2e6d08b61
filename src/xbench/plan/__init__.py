"""Turn sweeps, suites and targets into the cases and the columns of a run."""
