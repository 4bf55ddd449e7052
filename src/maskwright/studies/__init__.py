"""Studies: experiments over several arms and seeds, and their statistical analysis."""
