"""Third-party implementations and baselines, for tests and benchmarks only."""
