"""Values as text, JSON and media, and the optional packages that make them."""
