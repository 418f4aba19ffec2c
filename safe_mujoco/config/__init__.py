"""Task files: their schema, defaults and overrides."""
