"""Measurement of applied torques and contact forces from `MjData`. It does not import torch."""
