"""Readers that turn each kind of input into `Run`s."""
