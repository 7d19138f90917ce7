"""The model interface, the rollout kernel, and the layers that families share."""
