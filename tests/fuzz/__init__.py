"""Seeded random fits, held against a long-double reference. `make fuzz` runs them."""
