"""From a dataset's rows to sequences. All that is learnt here is learnt from training rows alone."""
