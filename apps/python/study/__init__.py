"""How often `validate` rejects honest code, and how often it catches a planted bug.

Every algorithm is written here again in PyTorch, in several honest styles and with bugs to switch
on. None of it uses twinrank. See docs/validation.md.
"""
