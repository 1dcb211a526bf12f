"""HTML reports of search results and duplicates."""
