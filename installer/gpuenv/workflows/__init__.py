"""The one way from a request to a verified environment, which install, add and fix all take."""
