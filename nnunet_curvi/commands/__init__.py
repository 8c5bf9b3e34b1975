"""One module per `curvi` command."""
