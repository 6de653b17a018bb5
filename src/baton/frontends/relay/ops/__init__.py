"""Relay's operators, by family. Importing this registers them all."""
