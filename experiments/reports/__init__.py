"""Reports as terminal tables, pages and plots."""
