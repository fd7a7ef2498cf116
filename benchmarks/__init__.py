"""Each module with a `main` is a benchmark. docs/performance.md says how to run them."""
