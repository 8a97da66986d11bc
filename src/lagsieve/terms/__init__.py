"""Which terms matter: bases, the projection engine, criteria and searches."""
