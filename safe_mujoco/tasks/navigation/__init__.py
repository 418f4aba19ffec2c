"""Tasks that reward reaching a goal among obstacles."""
