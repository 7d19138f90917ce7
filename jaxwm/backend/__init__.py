"""All that depends on the hardware: the mesh, compiler options, batching and memory layout."""
