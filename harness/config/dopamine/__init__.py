"""Dopamine's gin files, read without Dopamine."""
