"""From a study as it is written to its runs."""
