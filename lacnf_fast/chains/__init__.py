"""Markov chains. Each fills the same record, so that analysis and storage are written once."""
