"""What travels to a job: project files, the pickled call, data and the runner. Private."""
