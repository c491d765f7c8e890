"""Labels along a long recording."""
