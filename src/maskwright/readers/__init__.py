"""Users' files to documents. No torch."""
