"""Measurements for docs/performance.md. They are not tests."""
