"""Dopamine, TF-Agents and TensorFlow. Each is imported only when its job is asked for."""
