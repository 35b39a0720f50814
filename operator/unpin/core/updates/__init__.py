"""How news gets into the view, and which decisions it calls for."""
