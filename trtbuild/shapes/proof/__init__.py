"""Which sizes in each profile run: found from the nodes' demands, and kept in a form that needs no model."""
