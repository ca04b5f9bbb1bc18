"""Shows results and progress. Nothing here trains."""
