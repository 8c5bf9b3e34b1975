"""Plan presets, as JSON files."""
