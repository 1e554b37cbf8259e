"""Fixed batches of episodes: collecting, reading, checking and writing them."""
