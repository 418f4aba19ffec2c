"""Policy evaluation on complete episodes. The statistics and reports do not import torch."""
