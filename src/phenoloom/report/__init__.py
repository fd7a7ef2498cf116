"""Charts and the page. Sees only tables that have passed disclosure control."""
