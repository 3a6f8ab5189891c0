"""Site estimates in, intervals out. No files, network, clock or database."""
