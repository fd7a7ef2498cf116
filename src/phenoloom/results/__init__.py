"""A result as plain data: disclosure control, saving and loading."""
