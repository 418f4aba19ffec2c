"""Recording of traces, and their rendering to frames and videos. It does not import torch."""
