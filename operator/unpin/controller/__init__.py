"""The operator: it keeps the view current and carries out what the core decides."""
