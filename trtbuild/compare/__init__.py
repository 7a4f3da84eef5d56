"""How far outputs are from their reference, part by part and with near ties forgiven."""
