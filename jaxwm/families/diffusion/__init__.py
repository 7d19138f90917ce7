"""The Diffusion Forcing transformer: its network, its sampling schedules, and the model."""
