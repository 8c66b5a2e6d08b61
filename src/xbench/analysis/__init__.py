"""What a document's numbers mean: statistics, totals, and comparisons between cells and runs."""
