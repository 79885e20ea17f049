"""What the operators, sensors, triggers and commands share, and every use of a private Airflow API. Private."""
