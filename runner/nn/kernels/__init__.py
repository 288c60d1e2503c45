"""The launches that run each kind of layer."""
