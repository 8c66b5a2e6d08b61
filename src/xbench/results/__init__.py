"""The results document: its statistics, saving, joining and comparing."""
