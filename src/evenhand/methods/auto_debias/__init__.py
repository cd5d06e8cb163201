"""Auto-Debias (Guo, Yang and Abbasi 2022), as Mathavan 2023 applies it to medical models."""

from evenhand.methods.auto_debias.method import AutoDebias

__all__ = ["AutoDebias"]
