"""A solution becomes the steps that carry it out: variables, guard and what is stored. Nothing here does I/O."""
