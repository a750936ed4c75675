"""rulloss from Python. Each function is a name of the package itself, and takes its command's options."""
