"""Everything that is known about OGBench's cube tasks. MuJoCo is imported only to simulate."""
