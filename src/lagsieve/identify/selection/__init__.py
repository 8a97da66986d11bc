"""Cross-validation of the candidates, and the selection of one of them."""
