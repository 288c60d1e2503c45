"""The decoders of image files, a module for each library that they use."""
