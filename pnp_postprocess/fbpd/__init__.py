"""The forward-backward primal-dual (FBPD) solver: data terms, priors and the iteration."""
