"""From the targets that were asked for to workers that are known to run."""
