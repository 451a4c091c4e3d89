"""HTTP: health, results, scores, metrics and the live page. See docs/http.md."""
