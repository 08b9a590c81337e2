"""Where a back end's time goes, and how near that is to the machine's limit."""
