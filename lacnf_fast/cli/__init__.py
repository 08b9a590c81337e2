"""The `lacnf` command."""
