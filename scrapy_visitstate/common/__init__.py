"""Small tools that every part uses: containers, text, URLs, masking and loggers."""
