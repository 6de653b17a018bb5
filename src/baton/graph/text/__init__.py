"""Graph IR as text, in Relay's syntax. docs/text.md describes it."""
