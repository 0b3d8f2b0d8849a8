"""What has really happened to an environment in this process, for the last message to tell."""

STANDING: list[str] = []
"""The commands whose change is complete. Nothing that goes wrong later reverses them."""
REMARKS: list[str] = []
"""What the user must hear even if the command fails or is interrupted."""
