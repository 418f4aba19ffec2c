"""Files, seeds, logging, processes and other support code that knows nothing of costs."""
