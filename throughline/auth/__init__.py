"""Accounts, passwords, tokens and sign-in."""
