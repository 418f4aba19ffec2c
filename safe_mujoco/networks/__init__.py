"""The actor, the critic and their normalizers, as torch modules."""
