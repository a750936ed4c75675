"""A user's own code: loading it, telling whether it has changed, and trying it out."""
