"""Shapes and what they share. Every form of mask becomes `Regions` through a small encoder, and is measured as such."""
