"""A run's figures as one HTML page, with no script and no outside asset."""
