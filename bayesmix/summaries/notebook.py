"""Results as a notebook shows them."""


def for_notebook(*html: str) -> str:
    """The classes stop a notebook from reading a dollar sign in a column's name as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(html)}</div>'
