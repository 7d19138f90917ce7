"""What the benchmark times. Every contender does the same work and returns the same numbers."""
