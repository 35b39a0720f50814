"""What the agent reads from the API server, and what it does when its Node is deleted."""
