"""What uv or Poetry must be told in pyproject.toml, so that it keeps the builds and the compiler that were chosen."""
