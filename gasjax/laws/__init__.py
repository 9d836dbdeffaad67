"""Sensor equations and their least-squares fit."""
