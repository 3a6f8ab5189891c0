"""Robust inference for federated learning."""
