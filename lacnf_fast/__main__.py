"""`python -m lacnf_fast` is the `lacnf` command, in the form that `torchrun -m` takes."""

from lacnf_fast.cli import command

raise SystemExit(command())
