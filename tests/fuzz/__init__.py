"""Seeded random fits, held against a long-double reference. `python -m fuzz --help`, in this folder's parent."""
