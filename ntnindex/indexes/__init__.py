"""Indexes over arrays, with FAISS's methods.

`Index` is the interface for users. Collections use `segments`, `scanning` and `estimates`, which
may call its underscore methods; no code outside this package and `index_files` does.
"""
