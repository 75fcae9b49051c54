"""Small tools that every part uses: containers, text, URLs, patterns, masking and loggers."""
