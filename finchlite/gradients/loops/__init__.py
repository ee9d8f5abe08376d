"""The gradient of a notation function: of a kernel, or of a compiled loop or branch."""
