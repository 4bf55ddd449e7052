"""A model behind HTTP: requests in, library calls, results out."""
