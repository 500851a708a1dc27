"""Sagas against a ledger on disk, while steps fail, runs are cancelled and processes are killed."""
