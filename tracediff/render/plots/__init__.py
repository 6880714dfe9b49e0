"""Plots of one phase. Each draws on the Axes that it is given; `figures` makes pictures of them."""
