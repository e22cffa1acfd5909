//! Reports for the terminal, JSON, CSV, Markdown, HTML and Prometheus.
