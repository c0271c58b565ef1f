"""Calls to language models: transports, consent, budget and circuit breaker."""
