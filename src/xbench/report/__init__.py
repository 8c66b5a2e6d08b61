"""One table model, and its forms: terminal, Markdown, CSV, plots and a page."""
