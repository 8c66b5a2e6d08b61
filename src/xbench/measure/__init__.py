"""Drive the workers: rounds, interleaving and stopping. Nothing here prints or exits."""
