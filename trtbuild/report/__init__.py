"""What a person reads: the terminal summary, the Markdown summary and the page."""
