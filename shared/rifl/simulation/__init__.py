"""Simulated consortia, analysed by the steps that real studies run."""
