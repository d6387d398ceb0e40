"""Index functions, and the schedules that visit each element once."""
