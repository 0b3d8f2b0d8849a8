"""The machine, the environment and the request taken together: what planning and the checks work from."""
