"""From run folders and published scores to tables and figures. Never imports JAX."""
