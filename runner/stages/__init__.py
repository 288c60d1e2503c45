"""The stages of a pipeline, each in a module or package, and the code that turns them into a Plan."""
