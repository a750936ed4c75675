"""The one trainer, for every model, device and size of pack. It needs only torch and NumPy."""
