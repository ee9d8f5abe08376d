"""Storage formats: how each holds its elements, and how it unfurls inside a kernel."""
