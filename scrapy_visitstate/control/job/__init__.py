"""A job as it is seen and edited from outside, for the command and the dashboard."""
