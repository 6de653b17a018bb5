"""Relay: its operators, its text and its parameter files."""
