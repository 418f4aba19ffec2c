"""Tasks that reward a velocity."""
