"""A goal becomes a solution. This holds the only search, and uv is the only resolver."""
