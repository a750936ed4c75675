"""From a study's finished runs to the tables of its findings."""
