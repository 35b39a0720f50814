"""Every decision, as a pure function of a view and a time."""
