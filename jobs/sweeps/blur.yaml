# Which batch and depth suit the blur, at two sizes.
vars: {batch: 4, depth: 3, size: 1920x1080}
executors:
  - name: blur
    input: {pattern: noise, format: rgba, size: $size, frames: 64}
    pipeline: ../../configs/blur.yaml
    batch: $batch
    depth: $depth
sweep:
  matrix: {size: [1280x720, 1920x1080], batch: [1, 4, 16], depth: [1, 3]}
  min_seconds: 1
