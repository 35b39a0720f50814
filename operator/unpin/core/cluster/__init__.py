"""What is known of the cluster: its objects, what agents and gateways report, and indexes over both."""
