"""What makes a container a `.rush` file: its records, program, weights and attachments."""
