"""The experiments of Yang & Huang (2025) and of Wu (2017), as studies that write tables, figures and a page."""
