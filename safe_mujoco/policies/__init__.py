"""The `Policy` protocol, trained policies, and their export."""
