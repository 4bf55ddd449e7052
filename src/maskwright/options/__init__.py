"""Every option, declared once for flags, TOML files and Python."""
