COMPUTE { return MAPPED(LOAD(x, 0)); }
