"""From records to scores, in NumPy."""
