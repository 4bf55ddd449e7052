"""How the rows of a table become each kind of example."""
