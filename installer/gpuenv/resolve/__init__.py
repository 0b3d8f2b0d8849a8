"""Let uv resolve a plan's packages from metadata, best stack first, and check its answer."""
