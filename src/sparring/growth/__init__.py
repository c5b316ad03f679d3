"""Grows a few examples into many, with no second model."""
