"""Batched simulation of many worlds of one model, on CPU threads or on a GPU."""
