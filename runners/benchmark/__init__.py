"""What `runners.bench` times, and how."""
