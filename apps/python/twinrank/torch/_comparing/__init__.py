"""Compares a script on two worlds, or a real job with its simulation, tensor by tensor."""
