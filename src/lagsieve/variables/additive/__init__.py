"""Additive selection: smooth backfitting, then the nonnegative garrote."""
