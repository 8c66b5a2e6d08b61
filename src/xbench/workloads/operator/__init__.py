"""An operator of the catalogue, checked against its definition."""
