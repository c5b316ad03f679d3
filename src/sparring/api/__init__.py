"""The Python API: what each command does, with tools and rewards as objects if you like."""
