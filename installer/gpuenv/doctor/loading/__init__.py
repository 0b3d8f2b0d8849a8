"""Import the environment's packages in children, and turn what fails into findings."""
