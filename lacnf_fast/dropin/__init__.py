"""The three modules of the l-ACNF paper's code, on this package's engines. See docs/migrating.md."""
