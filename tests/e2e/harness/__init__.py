"""What the cluster tests share. It sees unpin as a user does, so it imports nothing from it."""
