"""What the operator talks to: commands, reports and the console."""
