"""Trains and evaluates the local classifier. README.md describes the data and the method."""
