"""Makes the things that people look at: text, pictures, pages and extracted files."""
