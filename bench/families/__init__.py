"""The other stages and families of model, beside transformers."""
