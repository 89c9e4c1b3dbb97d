"""Threads, and stopping what runs on them."""
