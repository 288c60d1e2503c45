vars: {sigma: 3}  # A default: the job's vars and --set win.
pipeline:
  - recursive_gaussian: {sigma: $sigma}
  - convert: {format: yuv420p}
