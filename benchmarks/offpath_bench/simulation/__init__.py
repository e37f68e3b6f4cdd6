"""Envs, and the steps that policies take in them."""
