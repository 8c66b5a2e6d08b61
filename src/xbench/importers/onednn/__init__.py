"""oneDNN's problem descriptors, in benchdnn's input files and in verbose logs."""
