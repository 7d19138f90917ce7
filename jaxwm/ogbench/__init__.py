"""All that touches OGBench or MuJoCo: its datasets, their simulation, and its control protocol."""
