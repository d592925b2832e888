"""How the classes relate to variables that played no part in finding them."""
