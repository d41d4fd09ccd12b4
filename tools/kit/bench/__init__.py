"""tools/bench. A section is one module, listed in __main__.SECTIONS."""
