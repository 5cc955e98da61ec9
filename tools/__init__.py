"""Development tools. They do not ship."""
