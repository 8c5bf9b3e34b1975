"""From a refined probability to changes: candidates, scoring, selection and rasterization."""
