"""Evidence about the packages that no recipe describes: their metadata, the survey, and the wheels themselves."""
