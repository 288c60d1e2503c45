vars: {sigma: 3}
pipeline:
  - recursive_gaussian: {sigma: $sigma}
