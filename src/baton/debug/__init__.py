"""Find out which step broke a program, and see inside a compilation."""
