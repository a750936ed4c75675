"""Metrics, the comparison test and prediction intervals."""
