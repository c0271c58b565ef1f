"""Receives what client machines push."""
