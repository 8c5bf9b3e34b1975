"""One function per `curvi` command."""
