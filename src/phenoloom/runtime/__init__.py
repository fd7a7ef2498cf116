"""Where work runs, how it is seeded and shown, and how it fails."""
