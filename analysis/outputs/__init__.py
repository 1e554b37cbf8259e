"""Writers that turn a `Comparison` into tables, figures and a page."""
