"""The pure-PyTorch reference flows, which define what is right."""
