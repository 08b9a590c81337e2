"""From a record to estimates with honest errors."""
