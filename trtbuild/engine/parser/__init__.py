"""Ask the real parser what it takes, and check what it made."""
