"""What is stored about a job: its records, context, logs and slots. Private."""
