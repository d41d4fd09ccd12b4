"""tools/scale: a very large dataset, published in shares and read with little memory."""
