"""What the user hands over: requirements, projects, locks and conda files, each read by its own library or tool."""
