"""Datasets, and how their rows become sequences. All that is learnt here is learnt from training rows alone."""
