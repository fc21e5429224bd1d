"""`unflap watch`: the regions as any subscriber sees them."""
