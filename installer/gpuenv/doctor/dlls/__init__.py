"""Faults among the DLLs of an environment on Windows, read from their import and export tables."""
