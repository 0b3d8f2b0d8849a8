"""Cure a failure that no rule explains, by trying other releases beside the environment."""
