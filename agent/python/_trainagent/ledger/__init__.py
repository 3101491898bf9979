"""The ledger's eyes in a worker: its steps, its saves, and what it loaded before its first step.

It only watches. agent/checkpoints/ledger.ts keeps what it tells.
"""
