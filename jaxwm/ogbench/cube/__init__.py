"""What is known about OGBench's cubes, and the planner that is told it."""
