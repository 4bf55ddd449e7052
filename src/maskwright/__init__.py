"""From your own text to a tested RoBERTa-style encoder.

The names in `__all__` are the public interface. `__init__.pyi` lists them, and each is imported
when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
