"""Value networks and their parts."""
