"""What the IRs share: nodes, expressions, rewriting, simplifying, proving and text."""
