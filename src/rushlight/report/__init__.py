"""Reports on a compiled model, made from its file alone: a page of HTML, and a trace."""
