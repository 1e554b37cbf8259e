"""From gin files and bindings to checked, frozen settings."""
