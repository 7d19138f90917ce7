"""The same work without jaxwm, for the benchmark to time and to check against."""
