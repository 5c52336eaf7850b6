"""The demo's generated pedestrians."""
