"""The pretrained networks, one file for each, and the catalogue that names them."""
