"""The custom resources and the messages between operator and agent, as pydantic models."""
