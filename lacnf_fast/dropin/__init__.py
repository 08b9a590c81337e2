"""The modules of the l-ACNF paper's code, on the fast engines."""
