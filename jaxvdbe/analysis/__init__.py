"""Reading runs, and differentiating them."""
