"""CSV files as people really save them. This package does not import JAX."""
