"""The engine that checkpoints and restores with CRIU. No other part of the sandbox imports it."""
