"""Find an interpreter that has a framework, or build an environment for it."""
