"""What happens next to a job, and the steps that make it happen. Private."""
