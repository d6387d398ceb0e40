"""The schedules that factorise matrices, and solve with the factors."""
