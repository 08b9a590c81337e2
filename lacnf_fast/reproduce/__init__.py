"""The table and the figures of arXiv:2304.01798, measured anew and set beside the published points."""
