"""The run folder: its record, logs and checkpoints."""
