"""Random programs, and what each is compared with. `make fuzz` runs them."""
