"""--save-every: the saves that the agent adds to the script's own."""
