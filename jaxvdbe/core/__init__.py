"""What every other layer is written in: components, domains, noise, rows and transitions."""
