"""After quantization or pruning, tune the compressed model towards the model that it was made from."""

from evenhand.methods.recover.method import Recover

__all__ = ["Recover"]
