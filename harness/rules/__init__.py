"""The update rules: pure functions over arrays, with no gin, files or environments."""
