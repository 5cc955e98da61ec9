"""`compatpatch scan`: reads source without running it, and holds the names that it uses against the census."""
