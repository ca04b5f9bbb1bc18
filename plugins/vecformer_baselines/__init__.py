"""Other papers' graph models and out-of-distribution objectives."""
