"""Notes to terms."""
