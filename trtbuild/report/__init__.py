"""What a person reads: the terminal summary, the Markdown summary, the page, and the Triton layout."""
