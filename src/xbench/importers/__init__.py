"""Read suites, layer lists and models, and turn each into the sweeps of a plan."""
