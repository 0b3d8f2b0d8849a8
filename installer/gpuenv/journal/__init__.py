"""Changes to an environment that happen together or not at all, and can be undone."""
