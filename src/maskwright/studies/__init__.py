"""Many runs over seeds, and what their scores show."""
