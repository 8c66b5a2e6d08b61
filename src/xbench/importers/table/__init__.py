"""Layer lists with a header and one layer on each line, as spreadsheets save them."""
