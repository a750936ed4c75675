"""A study's findings as a page, an artifact, and tables and figures for a paper."""
